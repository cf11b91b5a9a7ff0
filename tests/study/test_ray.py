"""A real two-node Ray on loopback. It runs in a process of its own, as Ray reads its switches at import."""

import subprocess
import sys

from tests.study.studies import sets, table

CLUSTER = """
import os, signal, sys, threading, time
from pathlib import Path
from tfcyto.study.private_ray import keep_ray_on_this_machine, without_api_server
keep_ray_on_this_machine()
import psutil
from ray.cluster_utils import Cluster
from tfcyto.cli.main import main

def kill_a_busy_worker():
    while True:
        for process in psutil.Process().children(recursive=True):
            try:
                if process.cmdline()[:1] == ["ray::RemoteWorker.run"]:
                    return process.send_signal(signal.SIGKILL)
            except psutil.Error:
                pass
        time.sleep(0.05)

node = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 100 * 2**20}
with without_api_server():
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
try:
    cluster.add_node(**node)
    threading.Thread(target=kill_a_busy_worker, daemon=True).start()
    main([*sys.argv[1:], "--ray", cluster.address])
finally:
    cluster.shutdown()
"""


def test_a_cluster_that_loses_a_worker_gives_the_local_predictions(config, tmp_path, tfcyto, no_report):
    command = ["kfold", "--config", config, *sets("split.repeats=2", "keep_models=none")]
    done = subprocess.run(
        [sys.executable, "-c", CLUSTER, *command, "--out", tmp_path / "ray"],
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    assert "2 Ray workers" in done.stderr and "its worker was lost" in done.stderr
    tfcyto(*command, "--out", tmp_path / "local")
    assert table(tmp_path / "ray/predictions.csv").equals(table(tmp_path / "local/predictions.csv"))
