"""The tests in on_ranks/, each of which all nine ranks of one MPI job go through together."""

import sys
from pathlib import Path

import pytest

from tests.support import ROOT, dmsense

pytestmark = pytest.mark.launches


@pytest.mark.slow
def test_the_tests_on_nine_ranks_pass():
    files = sorted((Path(__file__).parent / "on_ranks").glob("test_*.py"))
    flags = ["-q", "-p", "no:cacheprovider", "-p", "no:hypothesispytest"]
    output = dmsense(*flags, *files, ranks=9, program=[sys.executable, "-m", "pytest"], cwd=ROOT)
    assert output.count(" passed") == 9
    assert "skipped" not in output
