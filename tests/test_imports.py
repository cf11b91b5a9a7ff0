import ast
import graphlib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and for type checkers count too."""
    files = {
        ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
        for file in ROOT.glob("tfcyto/**/*.py")
    }

    def imported_by(file):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                inner = [f"{node.module}.{each.name}" for each in node.names]
                yield from (name if name in files else node.module for name in inner)

    # The top package names every public function, and all modules take the version from it.
    graph = {name: set(imported_by(file)) & set(files) - {"tfcyto"} for name, file in files.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(files) > 200
