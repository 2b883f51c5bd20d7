import ast
import graphlib
from pathlib import Path

import sk_nrsde

ROOT = Path(sk_nrsde.__file__).parents[1]


def module_name(file):
    return ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def imported_by(file, modules):
    """The package's modules that `file` imports anywhere, behind TYPE_CHECKING too."""
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            members = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (x if x in modules else node.module for x in members)


def test_no_files_import_each_other_in_a_circle():
    files = {module_name(x): x for x in (ROOT / "sk_nrsde").rglob("*.py")}
    graph = {name: set(imported_by(file, files)) & set(files) for name, file in files.items()}
    assert "sk_nrsde.classification" in graph["sk_nrsde"]
    graphlib.TopologicalSorter(graph).prepare()  # It raises CycleError.
