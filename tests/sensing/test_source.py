"""Each agent's own share, from its file or from the synthetic problem."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dmsense_mpi.errors import InputError
from dmsense_mpi.sensing import source, synthetic
from dmsense_mpi.sensing.kinds import shipped
from dmsense_mpi.sensing.source import describe
from dmsense_mpi.settings import Data, Synthetic


def problem(operator, dimension=8, measurements=23, rank=2, **keys):
    return Data(Synthetic(dimension, rank, measurements, **keys), operator=operator)


def load(data, *arguments):
    return source.load(shipped()[data.operator], data, *arguments)


def true_factor(data, seed):
    return synthetic.true_factor(shipped()[data.operator], data.synthetic, seed)


def shares(data, agents=1, seed=0):
    return load(data, seed, range(agents), ["name"] * agents, Path())


PROBLEMS = [
    *[problem(name, complex=flag) for name in ("dense", "rank_one") for flag in (False, True)],
    *[problem(name) for name in ("entries", "distances", "pauli")],
    problem("dense", noise=0.1),
    problem("pauli", shots=10**8),
]


@pytest.mark.parametrize("data", PROBLEMS)
@pytest.mark.parametrize("agents", [4, 30])
def test_any_number_of_agents_splits_the_same_problem(data, agents, monkeypatch):
    monkeypatch.setattr(synthetic, "BLOCK_NUMBERS", 100)
    (pooled,), parts = shares(data), shares(data, agents)
    (alone,) = load(data, 0, [2], ["name"] * agents, Path())
    assert alone.fingerprint() == parts[2].fingerprint()
    assert_array_equal(np.concatenate([part.y for part in parts]), pooled.y)
    truth = true_factor(data, 0)
    exact = np.concatenate([part.operator.measure(truth) for part in parts])
    assert np.std(pooled.y - exact) == pytest.approx(data.synthetic.noise, rel=0.5, abs=1e-4)


def test_the_truth_has_its_condition_number_whatever_is_measured():
    truth = true_factor(problem("dense", condition_number=4), 0)
    assert_allclose(np.linalg.svdvals(truth), [1, 0.25])
    other = problem("dense", measurements=99, condition_number=4)
    assert_array_equal(true_factor(other, 0), truth)
    assert np.linalg.norm(true_factor(problem("pauli"), 0)) == pytest.approx(1)


@pytest.mark.parametrize("complex_valued", [False, True])
def test_dense_measurements_keep_the_norm_on_average(complex_valued):
    (share,) = shares(problem("dense", measurements=20_000, complex=complex_valued))
    assert np.mean(share.y**2) == pytest.approx(2, rel=0.04)


@pytest.mark.parametrize(
    ("data", "rows"),
    [
        (problem("entries", 8, 36), lambda operator: np.sort(operator.pairs)),
        (problem("distances", 8, 28), lambda operator: np.sort(operator.pairs)),
        (problem("distances", 7, 21), lambda operator: np.sort(operator.pairs)),
        (problem("pauli", 8, 64), lambda operator: operator.letters),
        (problem("pauli", 8, 27, shots=5), lambda operator: operator.letters),
    ],
)
def test_nothing_is_measured_twice_until_everything_has_been(data, rows):
    drawn = np.concatenate([rows(share.operator) for share in shares(data, 3)])
    assert len(np.unique(drawn, axis=0)) == data.synthetic.measurements


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (problem("dense", rank=9), "allows at most 8"),
        (problem("dense", shots=5), "needs the operator pauli"),
        (problem("entries", complex=True), "is real"),
        (problem("pauli", dimension=6), "needs 2"),
        (problem("dense", measurements=10**14), "memory"),
        (problem("entries", dimension=10**14), "memory"),
    ],
)
def test_an_impossible_problem_is_refused(data, message):
    with pytest.raises(InputError, match=f"data.synthetic: .*{message}"):
        shares(data)


def test_an_agent_opens_its_own_file_and_no_other(tmp_path):
    folder = tmp_path / "{agent}"
    folder.mkdir()
    (folder / "{x}01_{name}.csv").write_text("i,j,value\n0,1,2\n")
    data = Data(files="{x}{agent:02d}_{name}.csv", operator="entries")
    assert load(data, 0, [1], ["oslo", "{name}"], folder)[0].y == [2]
    with pytest.raises(InputError, match=r"00_oslo\.csv: no such file"):
        load(data, 0, [0], ["oslo", "{name}"], folder)


def test_a_pattern_must_give_each_agent_a_plain_name_of_its_own():
    data = Data(files="pooled.csv")
    with pytest.raises(InputError, match="dmsense split"):
        shares(data, 2)
    with pytest.raises(InputError, match="cannot be part of a file name"):
        describe(replace(data, files="{name}.csv"), 0, ["../other"])
    with pytest.raises(InputError, match="not a format"):
        describe(replace(data, files="{name:02d}.csv"), 0, ["oslo"])
