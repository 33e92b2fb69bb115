"""Measurements in .npz, .mat and .h5 files."""

import mmap
import zipfile

import h5py
import numpy as np
import pytest
from numpy.lib import format as npy

from dmsense_mpi.errors import InputError
from dmsense_mpi.formats import npz
from dmsense_mpi.formats.table import Wanted
from dmsense_mpi.sensing.reading import measurements


@pytest.mark.parametrize("count", [1, 3, 5])
@pytest.mark.parametrize("axis", [0, 2])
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
    assert found.operator.pairs.tolist() == [[0, 2], [1, 3]]
    assert found.y.tolist() == [25, 36]


@pytest.mark.parametrize("name", ["v5.mat", "v73.mat"])
def test_matlab_vectors_may_be_columns_unless_that_is_ambiguous(name, save, read, rng):
    vectors = rng.standard_normal((4, 3))
    found = read(save(name, a=vectors.T, y=np.ones(4)), "rank_one")
    assert np.array_equal(found.operator.vectors, vectors)
    with pytest.raises(InputError, match="rows or its columns"):
        read(save(name, a=vectors[:3], y=np.ones(3)), "rank_one")
    found = read(save(name, a=vectors[:3].T[:, None], y=np.ones(3)), "rank_one")
    assert np.array_equal(found.operator.vectors, vectors[:3])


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
    assert read(save("data.npz", a=[[1]], y=[1], notes=pickled), "rank_one").groups == 1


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


@pytest.mark.parametrize("saver", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f8", ">f8", "<f4", "<i2", "<c16"])
@pytest.mark.parametrize("shape", [None, [4, 4]])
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
