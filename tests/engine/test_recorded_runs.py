"""Every method and operator still gives what its released version gave."""

import pytest

import dmsense_mpi as dm
from tests.support import RECORDED, assert_repeats


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", RECORDED)
def test_a_recorded_run_repeats(name):
    assert_repeats(RECORDED[name], dm.run(RECORDED[name]["experiment"]))
