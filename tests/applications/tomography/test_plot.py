"""The picture of a density matrix."""

import numpy as np
import pytest

import dmsense_mpi as dm
from tests.quantum import case, density
from tests.support import experiment, gaussian


@pytest.fixture
def images(plotted):
    return lambda folder, *flags: [axes for axes in plotted(folder, *flags).axes if axes.images]


def test_a_state_is_drawn_by_default_in_its_two_parts(tmp_path, images):
    matrix = density(dm.run(case("readout", rank=8), out=tmp_path).state)
    real, imaginary = images(tmp_path)
    drawn = real.images[0].get_array() + 1j * imaginary.images[0].get_array()
    assert np.asarray(drawn) == pytest.approx(matrix)
    assert [label.get_text() for label in real.get_yticklabels()][:2] == ["000", "001"]
    assert "fidelity 0.8438" in " ".join(map(real.get_title, ("left", "center")))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_of_a_large_state_the_most_populated_rows_are_drawn(tmp_path, rng, images):
    data, _ = dm.synthetic("pauli", dimension=256, rank=1, measurements=9)
    start = gaussian(rng, (256, 1), complex)
    matrix = density(dm.solve(data, np.eye(1), 1, init=start, iterations=0, out=tmp_path).state)
    drawn = np.asarray(images(tmp_path)[0].images[0].get_array())
    kept = np.sort(np.argsort(matrix.diagonal().real)[-len(drawn) :])
    assert len(drawn) < 256 and drawn == pytest.approx(matrix[np.ix_(kept, kept)].real)


def test_a_run_without_a_state_says_so(tmp_path, images):
    dm.run(experiment(iterations=1), out=tmp_path)
    with pytest.raises(dm.InputError, match="has no quantum state"):
        images(tmp_path, "--y", "state")
