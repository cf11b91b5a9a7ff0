from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from tfcyto.notebook import MOST_ROWS, Displayable, Overview


@dataclass(frozen=True, repr=False)
class Result(Displayable):
    text: str
    rows: int = 1

    def overview(self):
        table = pd.DataFrame({self.text: [self.text] * self.rows})
        files = {"Folder": Path(self.text), "Report": None}
        return Overview(headline=f"{self.text}.", table=table, notes=[self.text], files=files)


def test_repr_is_one_line_with_the_files():
    assert repr(Result("cells")) == "<Result: cells. Folder: cells>"


def test_text_stays_text():
    page = Result("<script>")._repr_html_()
    assert "<script>" not in page
    assert page.count("&lt;script&gt;") == 5


def test_a_long_table_is_cut_and_says_so():
    page = Result("cells", rows=500)._repr_html_()
    assert page.count("<td>cells</td>") == MOST_ROWS
    assert "500 rows" in page
