"""Runs a tfcyto command on two Ray nodes on loopback, and kills one worker in the middle of a fit.

python two_nodes.py NOTES_FOLDER ARGUMENTS...
"""

import json
import os
import signal
import sys
from pathlib import Path

from private_ray import keep_ray_on_this_machine, without_api_server

keep_ray_on_this_machine()

import ray  # noqa: E402
from ray.cluster_utils import Cluster  # noqa: E402
from tfcyto.cli.main import main  # noqa: E402

from tfcyto.study.runners import ray_runner  # noqa: E402

NOTES = Path(sys.argv[1])
DOOMED_FIT, DOOMED_EPOCH = [1, 1], 2


class WatchedWorker(ray_runner.RemoteWorker):
    """Saves a checkpoint after every epoch, and notes each epoch that it trains."""

    def start(self, version):
        started = super().start(version)
        from tfcyto.training import fit

        fit.CHECKPOINT_SECONDS = 0
        if not hasattr(self, "train_epoch"):
            self.train_epoch = fit.Fit._epoch
            fit.Fit._epoch = lambda *arguments: self.watch_epoch(*arguments)
        return started

    def watch_epoch(self, fit, state, epoch, on_step):
        trained = self.train_epoch(fit, state, epoch, on_step)
        if (fit.seed[1:], epoch) == (DOOMED_FIT, DOOMED_EPOCH) and not (NOTES / "killed").exists():
            (NOTES / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        note = {
            "fit": str(fit.seed[1:]),
            "epoch": epoch,
            "worker": os.getpid(),
            "node": ray.get_runtime_context().get_node_id(),
            "trainer": id(fit.trainer),
            "traces": fit.trainer.traces,
        }
        with (NOTES / "epochs.jsonl").open("a") as file:
            file.write(json.dumps(note) + "\n")
        return trained


ray_runner.RemoteWorker = WatchedWorker
node = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 100 * 2**20}
with without_api_server():
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
try:
    cluster.add_node(**node)
    main([*sys.argv[2:], "--ray", cluster.address])
finally:
    cluster.shutdown()
