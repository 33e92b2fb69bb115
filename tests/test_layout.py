"""A thing that varies owns all that varies with it. `make lint` checks the imports."""

import ast

import pytest

from dmsense_mpi.methods import METHODS
from dmsense_mpi.sensing.kinds import KINDS, shipped
from tests.support import ROOT

PACKAGE = ROOT / "dmsense_mpi"
DEFAULTS = {"settings.py", "api.py", "experiment/generated.py"}  # which name `dense` and `dgd2`
PAPER = {"cli/topology.py", "studies/check.py"}  # which show the K of `dgd2`


def words_in(path):
    """The strings in a file's code, and the parts of the modules that it imports from."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Constant):
            yield node.value
        if isinstance(node, ast.ImportFrom):
            yield from [*node.module.split("."), *(each.name for each in node.names)]


WORDS = {path.relative_to(PACKAGE).as_posix(): {*words_in(path)} for path in PACKAGE.rglob("*.py")}


@pytest.mark.parametrize(
    ("folder", "name"),
    [("sensing/kinds", name) for name in KINDS]
    + [("methods", name) for name in METHODS if name != "auto"],  # which is a value of other keys
)
def test_a_name_stands_in_its_own_module_and_in_its_table(folder, name):
    files = {file for file, words in WORDS.items() if name in words}
    others = {file for file in files if not file.startswith(f"{folder}/{name}")}
    allowed = {"dense": DEFAULTS, "dgd2": DEFAULTS | PAPER}.get(name, set())
    assert others - allowed == {f"{folder}/__init__.py"}


def test_each_kind_has_the_name_of_its_line():
    assert [kind.name for kind in shipped().values()] == list(KINDS)
