import nbclient
import nbformat

from tfcyto.progress import reporting, track

CELL = """
import time
from tfcyto.progress import note, reporting, track, warn

with reporting(True):
    note("Reading.")
    for _ in track(range(2), "Cells <b>"):
        time.sleep(0.3)
    warn("One row is left out.")
"""


def test_a_notebook_shows_notes_as_text_and_a_bar_that_moves_and_goes():
    notebook, bars = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(CELL)]), []

    class Client(nbclient.NotebookClient):
        def process_message(self, message, *arguments):
            if "display_data" in message["msg_type"]:
                bars.append(message["content"]["data"]["text/html"])
            return super().process_message(message, *arguments)

    Client(notebook).execute()
    streams = {each.name: each.text for each in notebook.cells[0].outputs if each.output_type == "stream"}
    assert streams == {"stdout": "Reading.\n", "stderr": "Warning: One row is left out.\n"}
    assert "50% Cells &lt;b&gt;" in bars[1] and bars[-1] == ""


def test_a_task_reports_only_to_the_listener_that_it_began_with():
    first, second = [], []
    with reporting(first.append):
        items = track("ab", "Letters")
        next(items)
    with reporting(second.append):
        list(items)
    assert [event.kind for event in first] == ["advance"] * 3 + ["end"] and not second
