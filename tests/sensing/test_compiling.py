"""Kernels, and the cache of their machine code."""

import os
import sys

import numpy as np
import pytest

from dmsense_mpi.sensing.compiling import Kernel
from tests.support import dmsense

SCRIPT = """
import sys, numpy as np
from dmsense_mpi.sensing.kinds.dense.operator import Dense, FusedDense
from dmsense_mpi.sensing.kinds.dense.packing import packing_for
from dmsense_mpi.sensing.losses import Squared
fused = FusedDense(Dense(np.ones((1, 1)), packing_for(1, False)))
value, _ = fused.loss_and_gradient(np.full((1, 1), 3.0), Squared(np.ones(1), np.ones(1)))
print(value, "compiled" if "numba" in sys.modules else "loaded")
"""


def with_cache(folder):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder)}
    return dmsense(program=[sys.executable, "-c", SCRIPT], env=environment).split()


@pytest.mark.slow
def test_a_kernel_is_compiled_once_and_again_if_its_file_is_damaged(tmp_path):
    assert [with_cache(tmp_path) for _ in "12"] == [["16.0", "compiled"], ["16.0", "loaded"]]
    (file,) = tmp_path.glob("dmsense/*")
    whole = file.read_bytes()
    for damaged in whole[:-100], whole[:500] + bytes(100) + whole[600:]:
        file.write_bytes(damaged)
        assert with_cache(tmp_path) == ["16.0", "compiled"]
    assert with_cache(tmp_path) == ["16.0", "loaded"]


@pytest.mark.slow
def test_a_kernel_needs_no_cache(tmp_path):
    (tmp_path / "a file").touch()  # under which even root can write nothing
    assert with_cache(tmp_path / "a file") == ["16.0", "compiled"]


def add_rows(matrix, total):
    for row in range(matrix.shape[0]):
        for column in range(matrix.shape[1]):
            total[column] += matrix[row, column]


@pytest.mark.slow
def test_a_kernel_takes_each_type_as_it_is_and_refuses_what_it_would_misread():
    matrix = np.arange(6).reshape(2, 3)
    for dtype in np.int16, complex:
        Kernel(add_rows, matrix.astype(dtype))(total := np.zeros(3, dtype))
        assert total.tolist() == [3, 5, 7]
    for unfit in matrix.T, matrix[:, ::2], matrix.astype(">f8"):
        with pytest.raises(ValueError, match="contiguous"):
            Kernel(add_rows, unfit)
