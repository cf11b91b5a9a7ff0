"""Every public name is documented, its example runs, and it prints nothing."""

import doctest
import inspect
import pkgutil
import shutil
import subprocess
import sys

import pytest

import tfcyto
from docs.write_api import PAGE, page, public_objects
from tests.ingest.builders import phantom, write_nifti
from tfcyto.synthetic.scans import write_scans
from tfcyto.synthetic.slides import write_cohort, write_slide

PUBLIC = {
    f"{package.__name__}.{name}": each
    for package in (tfcyto, tfcyto.keras)
    for name, each in public_objects(package).items()
}
PLAIN_TYPES = {"tfcyto.Event", "tfcyto.UserError", "tfcyto.TfcytoWarning", "tfcyto.keras.Fold"}
TINY = ["model.name=tiny", "data.image_size=32", "train.epochs=4", "split.folds=2", "split.repeats=1"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Those that docs/api.md says its examples use."""
    folder = tmp_path_factory.mktemp("examples")
    cohort = write_cohort(folder, 8, seed=0)
    write_slide(folder / "new-patient.svs", 0, 40, 25)
    write_scans(folder / "graded", [4, 4, 4])
    for number, label in enumerate(["normal", "normal", "covid", "covid"]):
        (folder / "scans" / label).mkdir(parents=True, exist_ok=True)
        write_nifti(folder / "scans" / label / f"P{number}.nii.gz", phantom() + number)
    tiled = tfcyto.tile_slides(
        [cohort.slides], folder / "tiles", slides_table=cohort.table, annotations=cohort.annotations
    )
    tfcyto.kfold(data=tiled.manifest, out=folder / "runs" / "tiny", overrides=TINY)
    return folder


@pytest.mark.parametrize("name", sorted(PUBLIC.keys() - PLAIN_TYPES))
def test_the_example_runs_and_prints_only_what_it_shows(name, files, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), {}, name, None, None)
    assert example.examples
    failures = []
    doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example, out=failures.append)
    assert not failures, "".join(failures)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", sorted(PUBLIC.keys() - PLAIN_TYPES))
def test_every_argument_is_typed_and_explained(name):
    function = PUBLIC[name].__init__ if inspect.isclass(PUBLIC[name]) else PUBLIC[name]
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name not in ("self", "kwargs"):
            assert parameter.annotation is not parameter.empty
            assert f"{parameter.name}:" in inspect.getdoc(PUBLIC[name])


def test_the_reference_is_up_to_date():
    assert PAGE.read_text("utf-8") == page(), "Run: python docs/write_api.py"


def test_no_function_hides_a_subpackage():
    assert not set(public_objects(tfcyto)) & {module.name for module in pkgutil.iter_modules(tfcyto.__path__)}


def test_importing_tfcyto_loads_no_heavy_library():
    code = "import sys, tfcyto; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"keras", "tensorflow", "pandas", "numpy"} & set(loaded)
