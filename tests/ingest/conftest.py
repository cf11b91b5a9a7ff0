import pytest

from tfcyto.progress import reporting
from tfcyto.synthetic.slides import write_slide


@pytest.fixture(autouse=True)
def private_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("TFCYTO_SECRET", str(tmp_path / "secret"))


@pytest.fixture(scope="session")
def two_slides(tmp_path_factory):
    """A folder with the slides A1 and 007, and each one's planted cells."""
    folder = tmp_path_factory.mktemp("slides")
    names = ("A1", "007")
    return folder, {n: write_slide(folder / f"{n}.svs", i, 3, 2, (1024, 768)) for i, n in enumerate(names)}


@pytest.fixture
def printed(capsys):
    """What the library reports, as a command would print it."""
    with reporting(True):
        yield capsys
