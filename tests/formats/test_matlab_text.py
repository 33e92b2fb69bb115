"""Settings and outcomes, as MATLAB holds text."""

import h5py
import numpy as np
import pytest

from dmsense_mpi import InputError, measurements
from dmsense_mpi.sensing.split import split_file

COUNTS = {"setting": ["XZ", "XZ", "YY"], "outcome": ["00", "01", "10"], "count": [5, 7, 9]}


@pytest.mark.parametrize(("name", "kind"), [("v5.mat", str), ("v5.mat", object), ("v73.mat", str)])
def test_char_matrices_and_cell_arrays_are_read_and_split(save, read, tmp_path, name, kind):
    text = {key: np.array(COUNTS[key], kind) for key in ("setting", "outcome")}
    path = save(name, **COUNTS | text)
    assert read(path, "pauli").fingerprint() == measurements("pauli", **COUNTS).fingerprint()
    split_file(path, 2, tmp_path / "sites", overwrite=False)
    second = measurements("pauli", setting=["YY"], outcome=["10"], count=[9])
    assert read(tmp_path / "sites/agent1.mat", "pauli").fingerprint() == second.fingerprint()


def test_a_cell_array_of_version_7_3_is_refused_with_the_remedy(save, read):
    path = save("v73.mat", **COUNTS)
    with h5py.File(path, "r+") as file:
        file["setting"].attrs["MATLAB_class"] = np.bytes_("cell")
    with pytest.raises(InputError, match=r"Save char\(setting\)"):
        read(path, "pauli")
