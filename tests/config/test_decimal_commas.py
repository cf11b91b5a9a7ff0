import pytest

from tfcyto.config.study_file import read_study_file
from tfcyto.errors import UserError


@pytest.mark.parametrize(
    "setting",
    [
        "grid.train.sam_rho=[0,05, 0.1]",
        "grid.train.sam_rho=[0,5]",
        "grid.train.schedule.base=[1,5, 2,5]",
        "grid.train.learning_rate=[2,5e-4, 1e-3]",
        "train.augment={shift: 0,1}",
    ],
)
def test_a_decimal_comma_between_brackets_is_refused(tmp_path, setting):
    (tmp_path / "s.yaml").write_text(setting.replace("grid.", "grid:\n  ").replace("=", ": "))
    for arguments in ([tmp_path / "s.yaml"], [None, [setting]]):
        with pytest.raises(UserError, match="Write decimals with a point"):
            read_study_file(*arguments)


@pytest.mark.parametrize(
    ("setting", "arms"),
    [
        ("grid.train.sam_rho=[0,0.05,0.1]", 3),
        ("grid.train.batch_size=[16,32, 64]", 3),
        ("grid.train.augment.rotate=[0,90]", 2),
        ("grid.train.weight_decay=[0,1e-4]", 2),
        ("data.classes={low: [0,1], high: [02,03]}", 1),
    ],
)
def test_lists_without_spaces_are_still_lists(setting, arms):
    assert len(read_study_file(None, [setting]).resolve().arms) == arms
