import pytest

from tfcyto.analysis.foreign import read_results
from tfcyto.errors import UserError


def read(tmp_path, one, other):
    (tmp_path / "p.csv").write_text(f"path,group,MRN,label,p_1\na,s1,{one},0.0,0.2\nb,s2,{other},1.0,0.9\n")
    return read_results(tmp_path / "p.csv")


def test_a_patient_column_rules_over_a_group(tmp_path):
    assert list(read(tmp_path, "P7", "p7").table["group"]) == ["P7", "P7"]


@pytest.mark.parametrize(
    ("other", "message"), [("007", "differ only"), ("1.2E+11", "rounded"), ("unknown", "names no patient")]
)
def test_damaged_patient_ids_are_refused(tmp_path, other, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, "7", other)
