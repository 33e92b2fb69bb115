"""The tests in on_ranks/, each of which all nine ranks of an MPI job go through together."""

import sys
from pathlib import Path

import pytest

from tests.support import ROOT, dmsense

pytestmark = pytest.mark.launches
FILES = sorted((Path(__file__).parent / "on_ranks").glob("test_*.py"))


@pytest.mark.slow
@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_the_tests_on_nine_ranks_pass(file):
    flags = ["-q", "-p", "no:cacheprovider", "-p", "no:hypothesispytest"]
    output = dmsense(*flags, file, ranks=9, program=[sys.executable, "-m", "pytest"], cwd=ROOT)
    assert output.count(" passed") == 9
    assert "skipped" not in output
