"""Work spread over threads. OpenSlide, OpenCV and the encoders run outside Python's lock."""

import contextvars
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")

MOST_DEFAULT_WORKERS = 8


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_workers() -> int:
    return min(usable_cores(), MOST_DEFAULT_WORKERS)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C back until a short block ends. Only the main thread ever receives it."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGINT) is None:
        yield
        return
    pressed = []
    usual = signal.signal(signal.SIGINT, lambda *_: pressed.append(True))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if pressed:
            signal.raise_signal(signal.SIGINT)


def in_parallel(
    work: Callable[[Job], Result], jobs: Iterable[Job], workers: int | None, *, ahead: int | None = None
) -> Generator[Result, None, None]:
    """Results in the jobs' order. Few are made ahead of the reader, so memory does not grow with the jobs.

    `ahead` is how many. It is two for each worker, unless the results are so large that fewer are better.
    """
    workers = workers or default_workers()
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[Result]] = deque()
    try:
        for job in jobs:
            # Stopped while it starts a thread, the pool would not know of it, and would not wait for it.
            with uninterrupted():
                pending.append(pool.submit(contextvars.copy_context().run, work, job))
            if len(pending) > (ahead or 2 * workers):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        with uninterrupted():
            pool.shutdown(cancel_futures=True)
