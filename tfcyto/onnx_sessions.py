"""The one place where ONNX Runtime is started, so that its telemetry is always off."""

from typing import Any

import onnxruntime

ERRORS_ONLY = 3

# Importing tfcyto has already stopped the uploader. This stops the events that Windows itself can record.
onnxruntime.disable_telemetry_events()


def open_session(graph: bytes, *, threads: int = 1, keeps_memory: bool = True) -> Any:
    """A session on the CPU, which several threads may run at once.

    It takes bytes, not a path, because a graph that is read from a path may name other files to read.
    With `keeps_memory`, it keeps the working memory of one run for the next.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, ERRORS_ONLY
    options.enable_cpu_mem_arena = keeps_memory
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
