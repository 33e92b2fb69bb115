"""The manual says what the product does. .ci/run runs the tutorial's commands."""

import re
import sys

import pytest

import dmsense_mpi as dm
from dmsense_mpi.cli import COMMANDS
from dmsense_mpi.experiment.validation import KEYS, KEYWORDS
from tests.support import ROOT, dmsense

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def page(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def examples(name):
    return re.findall(r"```python\n(.*?)```", page(name), re.DOTALL)


def test_the_notebook_example_prints_what_it_says():
    assert dmsense(program=[sys.executable, "-c", examples("api.md")[0]]) == "converged 2\n"


@pytest.mark.launches
def test_the_mpi4py_example_finds_its_matrix():
    script = examples("api.md")[1] + "print(result.status)"
    assert dmsense(program=[sys.executable, "-c", script], ranks=3).count("converged") == 3


def test_the_added_method_solves_the_added_operator():
    script = "".join(examples("architecture.md")) + "print(result.status)"
    assert dmsense(program=[sys.executable, "-c", script]) == "converged\n"


def test_every_key_command_and_export_is_documented():
    settings, api = page("config.md") + page("files.md"), page("api.md")
    assert [key for key in KEYS if key.rpartition(".")[2] not in settings] == []
    assert [name for name in COMMANDS if f"`dmsense {name}" not in settings] == []
    assert [name for name in (*dm.__all__, *KEYWORDS) if f"`{name}" not in api] == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", path.read_text("utf-8")):
        target = path.parent / file if file else path
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
