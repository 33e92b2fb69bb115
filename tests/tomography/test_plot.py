"""The picture of a density matrix."""

import numpy as np
import pytest

import dmsense_mpi as dm
from dmsense_mpi.studies import density as panels
from dmsense_mpi.studies.figure import draw
from dmsense_mpi.studies.runs import Run
from tests.quantum import case, density
from tests.support import experiment


def images(folder):
    figure = draw([Run(folder, {})], ["iteration"], ["state"], 0)
    return [axes for axes in figure.axes if axes.images]


def test_a_state_is_drawn_by_default_in_its_two_parts(tmp_path, command, monkeypatch):
    matrix = density(dm.run(case("readout", rank=8), out=tmp_path).state)
    real, imaginary = images(tmp_path)
    drawn = real.images[0].get_array() + 1j * imaginary.images[0].get_array()
    assert np.asarray(drawn) == pytest.approx(matrix)
    assert [label.get_text() for label in real.get_yticklabels()][:2] == ["000", "001"]
    command("plot", tmp_path, "--out", "state.svg")
    assert "fidelity 0.8438" in (tmp_path / "state.svg").read_text()

    monkeypatch.setattr(panels, "_MOST_ROWS", 2)
    kept = [int(label.get_text(), 2) for label in images(tmp_path)[0].get_xticklabels()]
    assert kept == sorted(np.argsort(matrix.diagonal().real)[-2:])


def test_a_run_without_a_state_says_so(tmp_path):
    dm.run(experiment(iterations=1), out=tmp_path)
    with pytest.raises(dm.InputError, match="has no quantum state"):
        images(tmp_path)
