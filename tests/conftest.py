"""Ways to save measurements as users do, and to read them back as an agent does."""

import signal

import h5py
import numpy as np
import pytest
from click.testing import CliRunner
from scipy import io

from dmsense_mpi.cli import dmsense

STOPPING = signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1  # which `run` takes over


def save_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def save_matlab_73(path, arrays):
    """As `save -v7.3` does: doubles, at least two axes, reversed, after a 512-byte header."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            if np.asarray(array).dtype.kind == "U":
                width = max(map(len, array))
                codes = np.array([[*map(ord, text.ljust(width))] for text in array], np.uint16)
                file.create_dataset(name, data=codes.T).attrs["MATLAB_class"] = np.bytes_("char")
                continue
            stored = np.atleast_2d(array).T * 1.0
            if np.iscomplexobj(stored):
                stored = np.rec.fromarrays([stored.real, stored.imag], names="real,imag")
            file.create_dataset(name, data=stored).attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


SAVERS = {
    "data.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "data.h5": save_hdf5,
    "v5.mat": lambda path, arrays: io.savemat(path, arrays, oned_as="column"),
    "v73.mat": save_matlab_73,
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def save(tmp_path):
    def save(name, text=None, **arrays):
        path = tmp_path / name
        if text is None:
            SAVERS[name](path, arrays)
        else:
            path.write_text(text, encoding="utf-8", newline="")
        return path

    return save


@pytest.fixture(params=SAVERS)
def archive(request):
    """The name of a file in each binary format."""
    return request.param


@pytest.fixture
def read():
    """An agent's `Measurements` from a file, for which the package exports no function."""
    from dmsense_mpi.sensing.kind import shipped
    from dmsense_mpi.sensing.reading import load_shares
    from dmsense_mpi.settings import Data

    def read(path, operator, **keys):
        data = Data(files=path.name, operator=operator, **keys)
        return load_shares(shipped()[operator], data, 0, [0], ["only"], path.parent)[0]

    return read


@pytest.fixture
def hermitian(rng):
    def hermitian(count, dimension):
        draw = rng.standard_normal((count, dimension, dimension, 2)) @ [1, 1j]
        return draw + draw.conj().swapaxes(1, 2)

    return hermitian


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Call a command that starts no ranks in this process and in `tmp_path`, for its output."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        words = map(str, arguments)
        return (
            CliRunner().invoke(dmsense, words, catch_exceptions=False, standalone_mode=False).output
        )

    handlers = {each: signal.getsignal(each) for each in STOPPING}
    yield call
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture
def plotted(command, monkeypatch):
    """Call `dmsense plot`, for the Matplotlib figure that it would save."""
    figures = []
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda f, *_, **__: figures.append(f))

    def plotted(*arguments):
        command("plot", *arguments, "--out", "unsaved.png")
        return figures.pop()

    return plotted
