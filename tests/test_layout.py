"""Each idea stays in its own folder. `make lint` checks the imports, and this checks the words."""

import re

import pytest

from tests.support import ROOT

PACKAGE = ROOT / "dmsense_mpi"
SOURCES = {
    path.relative_to(PACKAGE).as_posix(): path.read_text("utf-8") for path in PACKAGE.rglob("*.py")
}
MOST_ELSEWHERE = 10  # the schema, the catalog and the like must name a key


@pytest.mark.parametrize(
    ("word", "home"),
    [
        ("anchor", "applications/maps/"),
        ("readout", "applications/tomography/"),
        ("bootstrap", "bootstrap/"),
    ],
)
def test_few_files_speak_of_an_idea_outside_its_folder(word, home):
    speaking = {name for name, text in SOURCES.items() if word in text.lower()}
    elsewhere = {name for name in speaking if not name.startswith(home)}
    assert speaking - elsewhere
    assert len(elsewhere) <= MOST_ELSEWHERE, sorted(elsewhere)


def test_the_engine_the_results_and_the_methods_ask_for_no_application():
    """The upgrade of old checkpoints has to know the words of their warnings."""
    particular = re.compile(
        r"data\.(space|shape|anchors|readout)|anchor|readout|pauli|projector|rank_one|\bRanges\b",
        re.IGNORECASE,
    )
    general = [name for name in SOURCES if name.startswith(("engine/", "results/", "methods/"))]
    assert [name for name in general if particular.search(SOURCES[name])] == ["results/format1.py"]


def test_only_the_upgrade_knows_format_1():
    old = re.compile(r"numbers_sent|first release|format 1\b", re.IGNORECASE)
    assert [
        name for name, text in SOURCES.items() if old.search(text) and "format1" not in name
    ] == []
