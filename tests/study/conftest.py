import shutil

import pytest

from tests.cells import write_cells
from tests.study.studies import STUDY
from tfcyto.study import run


@pytest.fixture(scope="session")
def config(tmp_path_factory):
    """A study file for 16 synthetic patients. Tests that change the data take `own_config`."""
    folder = tmp_path_factory.mktemp("study")
    write_cells(folder / "cells", patients=16, cells=8, size=32)
    (folder / "s.yaml").write_text(STUDY)
    return folder / "s.yaml"


@pytest.fixture
def own_config(config, tmp_path):
    return shutil.copytree(config.parent, tmp_path / "own") / "s.yaml"


@pytest.fixture
def no_report(monkeypatch):
    """The report has tests of its own, and takes longer than these studies."""
    monkeypatch.setattr(run, "_report", lambda *_: None)
