import os
import subprocess
import sys

RUN_A_GRAPH = """
import numpy as np
from onnx import parser
from tfcyto.onnx_sessions import open_session

graph = parser.parse_model('<ir_version: 8, opset_import: ["": 17]> g (float[1] x) => (float[1] y) {y = Neg(x)}')
print(open_session(graph.SerializeToString()).run(None, {"x": np.ones(1, "float32")})[0][0])
"""


def test_onnx_runtime_keeps_no_device_id_and_no_events(tmp_path):
    """With its telemetry on, it writes both under the user's cache folder before it uploads them."""
    bare = {name: os.environ[name] for name in ("PATH", "SYSTEMROOT") if name in os.environ}
    home = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "LOCALAPPDATA"), str(tmp_path))
    run = subprocess.run([sys.executable, "-c", RUN_A_GRAPH], env=bare | home, capture_output=True, text=True)
    assert run.stdout.strip() == "-1.0", run.stderr
    assert not list(tmp_path.iterdir())
