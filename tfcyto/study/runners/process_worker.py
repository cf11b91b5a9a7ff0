"""What runs in each of a study's worker processes, and the messages that it sends back."""

import os
import signal
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

import psutil

from tfcyto.device import start_keras, unused_gpu_warning
from tfcyto.errors import UserError
from tfcyto.progress import reporting, warn
from tfcyto.study.task import Task

STEP_MESSAGE_SECONDS = 0.25


@dataclass(frozen=True)
class Started:
    device: str


@dataclass(frozen=True)
class Stepped:
    steps_done: int


def serve(connection: Connection, parent: int) -> None:
    """Takes the study's data, and then jobs: a `Task`, or any function that needs Keras.

    It answers a job with its result or its exception. Meanwhile it sends `Stepped` and progress events.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the study's own process, which ends this one
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    sending = threading.Lock()

    def send(message: object) -> None:
        with sending:
            connection.send(message)

    with suppress(EOFError, ConnectionError), reporting(send):
        try:
            _work(connection, send)
        except (UserError, OSError) as error:
            send(error)
        except Exception:  # TensorFlow's own exceptions do not survive pickling
            send(RuntimeError(f"A worker failed.\n{traceback.format_exc()}"))


def _work(connection: Connection, send: Callable[[object], None]) -> None:
    device = start_keras()
    from tfcyto.study.worker import Worker

    if warning := unused_gpu_warning(device):
        warn(warning)
    send(Started(str(device)))
    worker, sent_at = Worker(connection.recv(), device), 0.0

    def on_step(done: int) -> None:
        nonlocal sent_at
        if time.monotonic() - sent_at > STEP_MESSAGE_SECONDS:
            send(Stepped(done))
            sent_at = time.monotonic()

    while True:
        job = connection.recv()
        send(worker.run(job, on_step) if isinstance(job, Task) else job())


def _end_with(parent: int) -> None:
    """A study that is killed must leave nothing behind that still writes into its folder."""
    while os.getppid() == parent and psutil.pid_exists(parent):
        time.sleep(STEP_MESSAGE_SECONDS)
    os._exit(1)
