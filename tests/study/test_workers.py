"""Fits that run side by side on one machine."""

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.study.studies import same_predictions
from tfcyto import study
from tfcyto.data.cache import ImageCache
from tfcyto.models import registry
from tfcyto.study.plan import make_plan
from tfcyto.study.request import StudyRequest
from tfcyto.study.runners import shares
from tfcyto.study.runners.shares import Machine, Shares, default_shares, share_machine

GB = 10**9
WORKSTATION = Machine(cores=16, memory=64 * GB, free_memory=60 * GB)


@pytest.mark.parametrize(
    ("fits", "worker_gb", "machine", "expected"),
    [
        (8, 3, Machine(2, 24 * GB, 20 * GB), Shares(2, 1)),
        (3, 3, Machine(2, 24 * GB, 20 * GB), None),  # the third fit would leave a core idle
        (120, 2, WORKSTATION, Shares(15, 1)),
        (4, 2, WORKSTATION, Shares(4, 4)),
        (120, 10, WORKSTATION, Shares(4, 4)),
        (120, 6, Machine(8, 8 * GB, 5 * GB), None),
        (1, 2, WORKSTATION, None),
    ],
)
def test_the_default_keeps_the_cores_busy(fits, worker_gb, machine, expected):
    assert default_shares(fits, worker_gb * GB, machine) == expected


@given(st.integers(1, 300), st.integers(1, 20), st.integers(1, 64), st.integers(4, 256), st.floats(0, 1))
def test_workers_fit_the_machine_and_free_memory_never_changes_their_threads(
    fits, worker, cores, memory, free
):
    idle = default_shares(fits, worker, Machine(cores, memory, memory))
    busy = default_shares(fits, worker, Machine(cores, memory, int(free * memory)))
    assert (idle and idle.threads) == (busy and busy.threads)
    if idle:
        assert (
            idle.workers * idle.threads <= cores and idle.workers * worker < memory and idle.workers <= fits
        )
        assert busy.workers == 1 or busy.workers * worker <= free * memory


def test_small_studies_and_networks_of_the_users_program_stay_in_this_process(config, tmp_path, monkeypatch):
    monkeypatch.setattr(Machine, "here", lambda: WORKSTATION)
    monkeypatch.setattr(shares, "visible_gpus", list)

    def shared(overrides):
        with ImageCache() as cache:
            plan = make_plan(StudyRequest("kfold", config, out=tmp_path, overrides=overrides), cache)
            return share_machine(plan.tasks, plan.data, None)

    assert shared({}) is None
    assert shared({"train.epochs": 5000}) == Shares(2, 8)
    own = registry.ModelInfo("mine", "Mine", lambda net, x: x, parameters=10**6, stages=(), licence="MIT")
    monkeypatch.setitem(registry._MODELS, "mine", own)
    assert shared({"train.epochs": 5000, "model.name": "mine"}) is None


def test_two_workers_that_lose_one_give_the_predictions_of_one_process(config, tmp_path, no_report):
    settings, said, killed = {"split.repeats": 3, "keep_models": "none"}, [], []
    before = set(psutil.Process().children())

    def workers():
        new = set(psutil.Process().children()) - before
        return [each for each in new if "--process-name" in each.cmdline()]

    def kill_a_worker_after_the_first_fit(event):
        said.append(event.text)
        if event.text.startswith("[1/6]"):
            killed.append(workers()[0])
            killed[0].kill()

    study.kfold(
        config,
        out=tmp_path / "two",
        overrides=settings,
        workers=2,
        progress=kill_a_worker_after_the_first_fit,
    )
    assert any("in 2 workers" in text for text in said)
    assert sum("its worker was lost" in text for text in said) == 1
    assert killed and not workers()
    study.kfold(config, out=tmp_path / "one", overrides=settings)
    assert same_predictions(tmp_path / "two", tmp_path / "one")
