"""The tests in on_ranks/, which all ranks of one MPI job go through together."""

import os
import re
import sys

import pytest

from tests.running import only_open_mpi
from tests.support import ROOT, dmsense

pytestmark = [pytest.mark.launches, pytest.mark.slow]

# Every rank starts pytest, so it loads no plugin and no conftest.py that it can do without.
FLAGS = ["-q", "-p", "pytest_mpi", "-p", "no:cacheprovider", "--confcutdir", "tests/on_ranks"]


def pytest_on(ranks, *arguments, status=0):
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    program = [sys.executable, "-m", "pytest", "--with-mpi", *FLAGS]
    program.append("--capture=no")  # or the message of a rank that aborts the job is lost
    options = {"ranks": ranks, "program": program, "cwd": ROOT, "env": environment}
    return dmsense(*arguments, status=status, **options)


def passed_on_nine_ranks(*flags):
    """Whether every rank tells of the same number of tests that passed."""
    counts = re.findall(r"(\d+) passed", pytest_on(9, "tests/on_ranks", *flags))
    return len(counts) == 9 and len(set(counts)) == 1


def test_all_pass():
    assert passed_on_nine_ranks()


@pytest.mark.open_mpi
@only_open_mpi
def test_those_that_depend_on_the_library_pass_under_open_mpi():
    assert passed_on_nine_ranks("-m", "open_mpi")


def test_a_test_that_lacks_ranks_fails_the_job():
    assert "requires 6 MPI processes" in pytest_on(1, "tests/on_ranks/test_agreement.py", status=1)
