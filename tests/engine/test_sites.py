"""A site that contradicts the others is named, and one that only has more noise is not."""

import re
import shlex

import networkx as nx
import numpy as np
import pytest

import dmsense_mpi as dm
from benchmarks.fields import square
from benchmarks.states import as_measurements, drawn_counts, noisy_state
from tests.support import CASES, codes, dense_problem, measured, message, write_yaml

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # they are read from the summary

FOLDER = CASES / "wrong_site"
EXPERIMENT = {
    "data": {
        "operator": "rank_one",
        "files": f"{FOLDER}/site{{agent}}.npz",
        "truth": f"{FOLDER}/truth.npy",
    },
    "network": {"topology": {"generator": "ring", "agents": 5}},
}


def named(result):
    if "site_contradicts" not in codes(result):
        return []
    assert result.status != "converged"
    return [*map(int, re.findall(r"agent (\d+)", message(result, "site_contradicts")))]


@pytest.mark.parametrize(
    "solver",
    [
        {},
        {"rank": 2},
        {"rank": 4, "loss": "soft_l1"},
        {"rank": 2, "ridge": 1},
        {"rank": 2, "method": "tracking"},
    ],
)
def test_a_site_with_ten_times_the_values_is_named_and_the_rest_give_the_truth(solver):
    result = dm.run(EXPERIMENT | {"solver": solver})
    assert (result.status, named(result)) == ("stalled", [3])
    rest = dm.run(EXPERIMENT | {"solver": solver}, without="3")
    assert rest.status == "converged" and rest.summary["relative_error"] < 0.02
    assert [site["name"] for site in rest.summary["sites"]] == ["0", "1", "2", "4"]


def test_the_command_that_the_warning_gives_works(command, tmp_path):
    arguments = "run", write_yaml(tmp_path / "e.yaml", EXPERIMENT), "--backend", "local"
    printed = command(*arguments, "--progress", "none")
    flags = re.search(r"run again with (.*)\.\n", printed)[1]
    assert "Stalled" in printed and "Converged" in command(*arguments, *shlex.split(flags))


def test_the_summary_has_each_sites_count_and_residual():
    shares = dense_problem([20, 50, 80], noise=0.1)[1]
    result = dm.solve(measured(shares), nx.path_graph(["oslo", "bergen", "bodo"]), 2)
    assert [site["name"] for site in result.summary["sites"]] == ["oslo", "bergen", "bodo"]
    for site, (matrices, y) in zip(result.summary["sites"], shares, strict=True):
        residuals = np.tensordot(matrices, result.matrix()) - y
        assert site["measurements"] == len(y)
        assert site["residual_rms"] == pytest.approx(np.sqrt(np.mean(residuals**2)))


FAULTS = {
    "a smaller unit": lambda a, y: (a, y / 1000),
    "a gain of 1.2": lambda a, y: (a, 1.2 * y),
    "the other sign": lambda a, y: (a, -y),
    "an offset": lambda a, y: (a, y + 1),
    "two rows swapped": lambda a, y: (a[:, [1, 0, 2, 3, 4, 5]][:, :, [1, 0, 2, 3, 4, 5]], y),
    "values out of order": lambda a, y: (a, np.roll(y, 1)),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("counts", [[80] * 4, [50, 400, 40, 60]])
def test_any_fault_is_put_down_to_its_site_even_if_that_has_most_of_the_data(fault, counts):
    shares = dense_problem(counts, noise=0.01)[1]
    shares[1] = FAULTS[fault](*shares[1])
    assert named(dm.solve(measured(shares), nx.path_graph(4), 2)) == [1]


def test_two_wrong_sites_are_both_named():
    shares = dense_problem([60] * 6, noise=0.01)[1]
    shares[1], shares[4] = FAULTS["an offset"](*shares[1]), FAULTS["the other sign"](*shares[4])
    assert named(dm.solve(measured(shares), nx.cycle_graph(6), 2)) == [1, 4]


def test_between_two_sites_nobody_is_said_to_be_right():
    shares = dense_problem([80] * 2, noise=0.01)[1]
    result = dm.solve(measured([shares[0], (shares[1][0], 3 * shares[1][1])]), nx.path_graph(2), 2)
    assert result.status == "stalled"
    assert "do not tell which side" in message(result, "site_contradicts")


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "noises", [[0.01, 0.01, 0.01, 0.3], [1e-6, 0.1, 1e-3, 0.03], [0, 0, 0, 0.05]]
)
@pytest.mark.parametrize("rank", [2, 4])
def test_sites_that_differ_only_in_noise_draw_no_verdict(seed, noises, rank):
    rng, shares = np.random.default_rng(seed), dense_problem([40, 150, 60, 80], seed=seed)[1]
    noisy = [(a, y + s * rng.normal(size=len(y))) for (a, y), s in zip(shares, noises, strict=True)]
    result = dm.solve(measured(noisy), nx.path_graph(4), rank)
    assert (result.status, codes(result)) == ("converged", [])


@pytest.mark.parametrize("wrong", [[], [2]])
def test_counts_of_another_state_are_named(wrong):
    state = noisy_state(2, 0.9)[1]
    states = [state.conj() if site in wrong else state for site in range(4)]
    data = [as_measurements(drawn_counts(s, 100 * 4**site, site)) for site, s in enumerate(states)]
    assert named(dm.solve(data, nx.path_graph(4))) == wrong


@pytest.mark.parametrize(("unit", "wrong"), [(1, []), (3.28, [2])])
def test_ranges_in_feet_are_named(unit, wrong):
    survey, rng = square(60, 0, reach=40), np.random.default_rng(0)
    i, j = survey.pairs.T
    ranges = np.linalg.norm(survey.points[i] - survey.points[j], axis=1) + rng.normal(
        0, 0.05, len(i)
    )
    ranges[2::5] *= unit
    data = [
        dm.measurements("distances", i=i[k::5], j=j[k::5], distance=abs(ranges[k::5]))
        for k in range(5)
    ]
    assert named(dm.solve(data, nx.path_graph(5), space=2)) == wrong


def test_sites_with_single_shots_or_with_parts_of_settings_are_not():
    state = noisy_state(3, 0.9)[1]
    whole = [drawn_counts(state, 500, seed) for seed in range(3)]
    halves = [whole[2] * (np.arange(8) % 2 == part) for part in range(2)]
    data = [*map(as_measurements, [*whole[:2], *halves, drawn_counts(state, 1, 3)])]
    result = dm.solve(data, nx.path_graph(5))
    assert (result.status, codes(result)) == ("converged", [])


@pytest.mark.parametrize("samples", [(2000, 2000, 2000, 200), (500, 500)])
@pytest.mark.parametrize("gain", [1, 3])
def test_sites_that_sketch_their_own_samples_differ_but_only_a_gain_contradicts(samples, gain):
    rng, data = np.random.default_rng(0), []
    loadings = rng.normal(size=(2, 8))
    for site, count in enumerate(samples):
        draws, vectors = rng.normal(size=(count, 2)) @ loadings, rng.normal(size=(100, 8))
        y = np.square(draws @ vectors.T).mean(axis=0) * (gain if site == 1 else 1)
        data.append(dm.measurements("rank_one", a=vectors, y=y))
    assert len(named(dm.solve(data, nx.path_graph(len(samples))))) == (gain > 1)


def test_a_site_is_not_named_for_outliers_that_the_loss_resists():
    rng, (_, shares) = np.random.default_rng(0), dense_problem([80] * 4, noise=0.01)
    shares[2][1][:20] += rng.uniform(1, 5, 20)
    result = dm.solve(measured(shares), nx.path_graph(4), 2, loss="soft_l1")
    assert (result.status, named(result)) == ("converged", [])
