import os
import shutil
import tempfile
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

import tfcyto as _  # noqa: F401  (before any test imports TensorFlow, which reads a switch that this sets)

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
if "PYTEST_XDIST_WORKER" in os.environ:
    # Each worker has a core of its own, and more threads would only spin on the other's.
    for name in ("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(name, "1")

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_cache():
    os.environ["TFCYTO_CACHE"] = folder = tempfile.mkdtemp(prefix="tfcyto-cache-")
    yield
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and reference outputs, which is not part of the project."""
    if not os.environ.get("TFCYTO_TEST_DATA"):
        pytest.skip("TFCYTO_TEST_DATA is not set")
    return Path(os.environ["TFCYTO_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def tfcyto():
    """Run a command in this process, and check its exit status."""
    from tfcyto.cli.main import main

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, [str(each) for each in arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run
