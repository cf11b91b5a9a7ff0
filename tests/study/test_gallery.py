from tests.study.studies import sets
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.models import registry


def flat(net, x):
    return net.dense(net.apply("Flatten", x, "flatten"), "hidden", 4)


def test_a_network_with_no_map_gets_a_report_without_maps(config, tmp_path, tfcyto, monkeypatch):
    info = registry.ModelInfo(
        "flat", "No convolution", flat, parameters=12_292, stages=(), licence="no weights"
    )
    monkeypatch.setitem(registry._MODELS, "flat", info)
    result = tfcyto("kfold", "--config", config, "--out", tmp_path, *sets("grid.model.name=[flat,tiny]"))
    assert result.stderr.count("no Grad-CAM maps for the arm 'model=flat'") == 1
    assert {arm for arm, _ in StudyFolder(tmp_path).gallery_maps()} == {"model=tiny"}
    assert (tmp_path / "report.html").is_file()
