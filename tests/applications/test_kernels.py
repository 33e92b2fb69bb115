"""The compiled loops, in the conditions under which Numba may have to run them."""

import os
import sys

import pytest

from tests.support import dmsense

# Each kernel's gradient, against the product that NumPy makes of the same measurements.
SCRIPT = """
import sys, numpy as np, dmsense_mpi as dm
from dmsense_mpi.sensing.losses import Squared
rng = np.random.default_rng(0)
(dense,), truth = dm.synthetic(dimension=4, rank=1, measurements=120)
fit = dm.solve([dense], dm.topology("path", 1), 1, method="auto", truth=truth, coarse=True)
assert "numba" in sys.modules and fit.summary["relative_error"] < 1e-8
fused = dense.operator.tuned(Squared(dense.y, dense.weight), agents=1000)
assert fused is not dense.operator and np.allclose(fused.measure(truth), dense.y)

words = ["".join(row) for row in rng.choice([*"HVDARL"], (65, 10))]
kets = dict(H=[1, 0], V=[0, 1], D=[1, 1], A=[1, -1], R=[1, 1j], L=[1, -1j])
rows = np.ones((65, 1))
for letters in zip(*words):
    qubit = np.array([kets[letter] / np.linalg.norm(kets[letter]) for letter in letters])
    rows = (rows[:, :, None] * qubit[:, None]).reshape(65, -1)
operator = dm.measurements("projectors", projector=words, count=np.ones(65)).operator
block, weights = rng.normal(size=(1024, 1)) + 0j, rng.random(65)
expected = rows.T @ (weights[:, None] * (rows.conj() @ block))
assert np.allclose(operator.product(weights, block), expected)
print("right")
"""


def run_with(**variables):
    return dmsense(program=[sys.executable, "-c", SCRIPT], env=os.environ | variables)


def test_they_run_as_python_when_compiling_is_switched_off():
    assert run_with(NUMBA_DISABLE_JIT="1") == "right\n"


@pytest.mark.slow
def test_they_are_compiled_once_and_then_come_from_numbas_cache(tmp_path):
    first, second = (run_with(NUMBA_CACHE_DIR=str(tmp_path), NUMBA_DEBUG_CACHE="1") for _ in "12")
    assert first.count("data saved") == second.count("data loaded") == 4
    assert "data saved" not in second
    assert first.endswith("right\n")
    assert second.endswith("right\n")


@pytest.mark.slow
def test_they_need_no_folder_for_the_cache(tmp_path):
    (tmp_path / "a file").touch()  # under which even root can write nothing
    only_there = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator"}
    assert run_with(NUMBA_CACHE_DIR=str(tmp_path / "a file"), **only_there) == "right\n"
