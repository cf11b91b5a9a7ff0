"""Rendering scans in processes of their own, because a damaged file can abort GDCM.

A process pool would print tracebacks on Ctrl-C, and its workers would outlive a killed command. These are
silent, and end when their pipe closes.
"""

import atexit
import contextlib
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from tfcyto.ingest.slicing.volumes import BadScanError, Volume

Render = Callable[..., dict[int, bytes]]  # `windowing.render`, with its settings given

IDLE_SECONDS = 10

_idle: queue.SimpleQueue[subprocess.Popen] = queue.SimpleQueue()


@dataclass
class Rendered:
    pictures: dict[int, bytes] = field(default_factory=dict)
    corrections: list[str] = field(default_factory=list)
    problem: str = ""  # why there are no pictures


def render_apart(volume: Volume, render: Render) -> Rendered:
    decoder = _take_decoder()
    assert decoder.stdin and decoder.stdout
    try:
        pickle.dump((volume, render), decoder.stdin)
        decoder.stdin.flush()
        result = pickle.load(decoder.stdout)
    except (OSError, EOFError, pickle.UnpicklingError):
        _end(decoder)
        return Rendered(
            problem=f"The scan {volume.file} could not be decoded, because a file is damaged or memory ran out. "
            "That scan is left out."
        )
    _idle.put(decoder)
    if isinstance(result, Exception):
        raise result
    return result


def release_decoders() -> None:
    """They wait a little first, as a script may be about to convert its next folder."""
    timer = threading.Timer(IDLE_SECONDS, _end_idle)
    timer.daemon = True
    timer.start()


def _take_decoder() -> subprocess.Popen:
    with contextlib.suppress(queue.Empty):
        while (decoder := _idle.get_nowait()).poll() is not None:
            _end(decoder)
        return decoder
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
    )


def _end(decoder: subprocess.Popen) -> None:
    with contextlib.suppress(OSError), decoder:
        decoder.kill()


@atexit.register
def _end_idle() -> None:
    with contextlib.suppress(queue.Empty):
        while True:
            _end(_idle.get_nowait())


def _serve() -> None:
    # What a library prints must not mix with the answers.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while True:  # until the pipe closes, which raises
        volume, render = pickle.load(sys.stdin.buffer)
        result: Rendered | Exception
        try:
            corrections: list[str] = []
            result = Rendered(render(volume, notes=corrections), corrections)
        except BadScanError as error:
            result = Rendered(problem=f"{error} That scan is left out.")
        except MemoryError:
            result = Rendered(problem=f"The scan {volume.file} is too large for this computer's memory.")
        except Exception as error:
            result = error
        pickle.dump(result, answers)
        answers.flush()
