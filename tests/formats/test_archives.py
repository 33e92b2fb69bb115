"""Measurements in .npz, .mat and .h5 files."""

import mmap
import struct
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import pytest
from numpy.lib import format as npy
from scipy import sparse

from dmsense_mpi import InputError, measurements
from dmsense_mpi.formats import npz
from dmsense_mpi.formats.table import Wanted
from tests.support import TIMEOUT

ENTRIES = {"i": [0, 0, 1], "j": [0, 1, 1], "y": [1.0, 2.0, 4.0]}
COUNTS = {"setting": ["XZ", "XZ", "YY"], "outcome": ["00", "01", "10"], "count": [5, 7, 9]}


@pytest.mark.parametrize(("count", "axis"), [(1, 0), (3, 0), (3, 2), (5, 0), (5, 2)])
def test_complex_matrices_are_read_along_either_axis(archive, save, read, hermitian, count, axis):
    matrices, y = hermitian(count, 3), np.arange(count)
    path = save(archive, A=np.moveaxis(matrices, 0, axis).squeeze(), y=y[:, None], note=[1, 2])
    expected = measurements("dense", A=matrices, y=y)
    assert read(path, "dense").fingerprint() == expected.fingerprint()


def test_narrow_types_and_capital_names_read_as_doubles_do(archive, save, read, rng):
    vectors = rng.integers(-100, 100, (6, 4))
    y, weight = np.arange(6.0), np.arange(6.0) / 2
    path = save(archive, a=vectors.astype("i1"), Y=y.astype("f4"), weights=weight.astype(">f8"))
    expected = measurements("rank_one", a=vectors * 1.0, y=y, weight=weight)
    assert read(path, "rank_one").fingerprint() == expected.fingerprint()


def test_matlab_indices_are_doubles_from_one(archive, save, read):
    path = save(archive, i=[1.0, 2.0], j=[3.0, 4.0], distance=[5.0, 6.0])
    found = read(path, "distances", index_base=1)
    expected = measurements("distances", i=[0, 1], j=[2, 3], distance=[5, 6])
    assert found.fingerprint() == expected.fingerprint()


@pytest.mark.parametrize("name", ["v5.mat", "v73.mat"])
def test_matlab_vectors_may_be_columns_unless_that_is_ambiguous(name, save, read, rng):
    vectors = rng.standard_normal((4, 3))
    found = read(save(name, a=vectors.T, y=np.ones(4)), "rank_one")
    assert found.fingerprint() == measurements("rank_one", a=vectors, y=np.ones(4)).fingerprint()
    with pytest.raises(InputError, match="rows or its columns"):
        read(save(name, a=vectors[:3], y=np.ones(3)), "rank_one")
    found = read(save(name, a=vectors[:3].T[:, None], y=np.ones(3)), "rank_one")
    assert found.fingerprint() == measurements("rank_one", a=vectors[:3], y=[1] * 3).fingerprint()


def test_a_truncated_file_is_named(archive, save, read, hermitian):
    path = save(archive, A=hermitian(20, 4), y=np.ones(20))
    whole = path.read_bytes()
    for length in (0, 10, 200, len(whole) // 2, len(whole) - 30):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=archive):
            read(path, "dense")


def test_a_missing_array_is_named_beside_those_found(archive, save, read):
    with pytest.raises(InputError, match="needs A and y, but found A, b"):
        read(save(archive, A=np.ones((1, 2, 2)), b=[1]), "dense")


def test_pickled_arrays_are_refused_if_needed_and_ignored_if_not(save, read):
    pickled = np.array([{}], object)
    with pytest.raises(InputError, match="y holds pickled"):
        read(save("data.npz", a=[[1]], y=pickled), "rank_one")
    assert read(save("data.npz", a=[[1]], y=[1], notes=pickled), "rank_one").y.tolist() == [1]


def test_an_array_larger_than_memory_is_refused_by_its_header(tmp_path, read):
    shape = (10**6, 10**4, 10**4)
    with zipfile.ZipFile(tmp_path / "big.npz", "w") as file, file.open("A.npy", "w") as member:
        npy.write_array_header_1_0(member, {"shape": shape, "descr": "<f8", "fortran_order": False})
    with h5py.File(tmp_path / "big.h5", "w") as file:
        file.create_dataset("A", shape, "f8", compression="gzip")
    for name in ("big.npz", "big.h5"):
        with pytest.raises(InputError, match=r"A, of shape .* would take 800 TB"):
            read(tmp_path / name, "dense")


@pytest.fixture
def mapped(monkeypatch):
    """Even small arrays are read on the file's own pages."""
    monkeypatch.setattr(npz, "_WORTH_MAPPING", 0)


@pytest.mark.parametrize(
    ("saver", "order", "dtype", "shape"),
    [
        *((np.savez, order, "<f8", shape) for order in "CF" for shape in (None, [4, 4])),
        *((np.savez, "C", dtype, None) for dtype in (">f8", "<f4", "<i2", "<c16")),
        (np.savez, "F", "<c16", [4, 4]),
        (np.savez_compressed, "C", "<f8", None),
    ],
)
def test_a_mapped_stack_is_read_alike_and_not_kept(
    tmp_path, read, mapped, rng, saver, order, dtype, shape
):
    draw, factor = rng.integers(-9, 9, (5, 4, 4)), rng.standard_normal((8 if shape else 4, 2))
    matrices, path = draw + draw.mT, tmp_path / "site.npz"
    saver(path, y=np.ones(5), A=matrices.astype(dtype, order))
    operator = read(path, "dense", shape=shape).operator
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    expected = np.einsum("jab,ak,bk->j", matrices, factor[:4], factor[-4:])
    assert np.allclose(operator.measure(factor), expected)


@pytest.mark.parametrize("can_map", [True, False])
def test_a_stack_is_read_where_it_cannot_be_mapped(tmp_path, mapped, monkeypatch, can_map):
    def refuse(*arguments, **options):
        raise OSError(19, "No such device")

    np.savez(path := tmp_path / "site.npz", unread=np.ones(999), A=np.eye(3)[None])
    if not can_map:
        monkeypatch.setattr(mmap, "mmap", refuse)
    found = npz.read(path, Wanted(list, "", names=["A"], passing=["A"]))["A"]
    assert (found.tolist(), found.flags.writeable) == ([np.eye(3).tolist()], not can_map)


def test_a_flipped_bit_in_a_mapped_stack_is_refused(tmp_path, read, mapped):
    np.savez(path := tmp_path / "site.npz", A=np.full((900, 1, 1), 1.5), y=np.ones(900))
    content = bytearray(path.read_bytes())
    content[content.rindex(np.float64(1.5).tobytes())] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"site\.npz.*Bad CRC"):
        read(path, "dense")


def with_a_string(path, name):
    """Append what MATLAB's `save` writes for a string: an opaque array, and its workspace."""

    def element(kind, data):
        return struct.pack("<II", kind, len(data)) + data + bytes(-len(data) % 8)

    def array(kind, parts):
        return element(14, element(6, struct.pack("<II", kind, 0)) + b"".join(parts))

    def nameless(kind, stored, rows, data):
        shape = element(5, struct.pack("<ii", rows, 1))
        return array(kind, [shape, element(1, b""), element(stored, data)])

    handle = nameless(13, 6, 6, struct.pack("<6I", 0xDD000000, 2, 1, 1, 1, 1))
    words = [element(1, word) for word in (name.encode(), b"MCOS", b"string")]
    with path.open("ab") as file:
        file.write(array(17, [*words, handle]) + nameless(9, 2, 8, bytes(8)))
    return path


def test_a_matlab_string_beside_the_data_is_passed_over(tmp_path, save, read, command):
    path = with_a_string(with_a_string(save("v5.mat", **ENTRIES), "note"), "lab")
    assert read(path, "entries").y.tolist() == [1, 2, 4]
    command("split", path, "--agents", 2, "--out", "sites")
    assert read(tmp_path / "sites/agent0.mat", "entries").y.tolist() == [1, 4]


@pytest.mark.parametrize("name", ["y", "weight"])
def test_a_matlab_string_in_place_of_an_array_is_named(save, read, name):
    path = with_a_string(save("v5.mat", **{k: v for k, v in ENTRIES.items() if k != name}), name)
    with pytest.raises(InputError, match=f"{name} is a MATLAB object"):
        read(path, "entries")


@pytest.mark.parametrize("weight", [[[2, 0, 3]], [[2], [0], [3]], [[0, 0, 0]]], ids=str)
def test_a_sparse_weight_of_version_7_3_is_read_and_split(tmp_path, save, read, command, weight):
    matrix = sparse.csc_array(weight, dtype=float)
    with h5py.File(path := save("v73.mat", **ENTRIES), "r+") as file:
        group = file.create_group("weight")
        group.attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=np.uint64(len(weight)))
        group["jc"] = matrix.indptr.astype("u8")
        if matrix.nnz:
            group.update(data=matrix.data, ir=matrix.indices.astype("u8"))
    assert read(path, "entries").weight.tolist() == np.ravel(weight).tolist()
    command("split", path, "--agents", 2, "--out", "sites")
    share = read(tmp_path / "sites/agent0.mat", "entries")
    assert share.weight.tolist() == np.ravel(weight)[::2].tolist()


def test_a_weight_that_is_no_array_is_never_passed_over(save, read):
    with h5py.File(path := save("data.h5", **ENTRIES), "r+") as file:
        file.create_group("a")
    assert read(path, "entries").y.tolist() == [1, 2, 4]
    with h5py.File(path, "r+") as file:
        file.create_group("weights")
    with pytest.raises(InputError, match="weights is a group"):
        read(path, "entries")


@pytest.mark.parametrize("more", ["", "file.swmr_mode = True"])
def test_an_hdf5_file_that_another_program_has_open_is_read(tmp_path, read, more):
    script = (
        "import h5py; file = h5py.File('open.h5', 'w', libver='latest')\n"
        f"file.update({ENTRIES}); file.flush(); {more}\nprint(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, **pipes) as other:
        other.stdout.readline()
        assert read(tmp_path / "open.h5", "entries").y.tolist() == [1, 2, 4]
        other.communicate(b"\n", TIMEOUT)


def test_an_open_file_is_read_but_not_its_parts_from_others_which_would_be_zeros(save, read):
    with h5py.File(path := save("data.h5", **ENTRIES), "r+") as file:
        file.flush()
        assert read(path, "entries").y.tolist() == [1, 2, 4]
        layout = h5py.VirtualLayout((3,), float)
        layout[:] = h5py.VirtualSource(save("v73.mat", w=[1, 2, 3]), "w", (3, 1))
        file.create_virtual_dataset("weight", layout)
        file.flush()
        with pytest.raises(InputError, match="weight is made from other files"):
            read(path, "entries")
    assert read(path, "entries").weight.tolist() == [1, 2, 3]


@pytest.mark.parametrize(("name", "kind"), [("v5.mat", str), ("v5.mat", object), ("v73.mat", str)])
def test_char_matrices_and_cell_arrays_are_read_and_split(
    save, read, command, tmp_path, name, kind
):
    text = {key: np.array(COUNTS[key], kind) for key in ("setting", "outcome")}
    path = save(name, **COUNTS | text)
    assert read(path, "pauli").fingerprint() == measurements("pauli", **COUNTS).fingerprint()
    command("split", path, "--agents", 2, "--out", "sites")
    second = measurements("pauli", setting=["YY"], outcome=["10"], count=[9])
    assert read(tmp_path / "sites/agent1.mat", "pauli").fingerprint() == second.fingerprint()


def test_a_cell_array_of_version_7_3_is_refused_with_the_remedy(save, read):
    path = save("v73.mat", **COUNTS)
    with h5py.File(path, "r+") as file:
        file["setting"].attrs["MATLAB_class"] = np.bytes_("cell")
    with pytest.raises(InputError, match=r"Save char\(setting\)"):
        read(path, "pauli")
