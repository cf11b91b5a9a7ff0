"""A real two-node Ray on loopback. It runs in a process of its own, as Ray reads its switches at import."""

import subprocess
import sys
from pathlib import Path

import pandas as pd

from tests.study.studies import sets, table

TWO_NODES = Path(__file__).with_name("two_nodes.py")


def test_a_cluster_that_loses_a_worker_gives_the_local_predictions(config, tmp_path, tfcyto, no_report):
    command = ["kfold", "--config", config, *sets("split.repeats=2", "keep_models=none")]
    done = subprocess.run(
        [sys.executable, TWO_NODES, tmp_path, *command, "--out", tmp_path / "ray"],
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    assert "2 Ray workers" in done.stderr and "its worker was lost" in done.stderr
    tfcyto(*command, "--out", tmp_path / "local")
    assert table(tmp_path / "ray/predictions.csv").equals(table(tmp_path / "local/predictions.csv"))

    epochs = pd.read_json(tmp_path / "epochs.jsonl", lines=True)
    by_fit, by_worker = epochs.groupby("fit"), epochs.groupby("worker")
    # The second worker on the interrupted fit trained only the epoch that was left.
    assert sorted(by_fit["worker"].nunique()) == [1, 1, 1, 2]
    assert by_fit["epoch"].agg(list).tolist() == 4 * [[0, 1, 2]]
    assert epochs["node"].nunique() == 2
    assert by_worker["fit"].nunique().max() > 1
    assert set(by_worker["trainer"].nunique()) == set(epochs["traces"]) == {1}
