"""Counts with few shots, in parts, and under the squared loss; and targets that have names."""

import re
import tracemalloc
from functools import reduce

import numpy as np
import pytest

import dmsense_mpi as dm
from benchmarks.states import as_measurements, drawn_counts, noisy_state
from tests.quantum import case, density, fitted
from tests.support import codes, gaussian, loss_and_gradient, message, write_yaml

KET, STATE = noisy_state(3, 0.9)
BRAS = {"X": [[1, 1], [1, -1]], "Y": [[1, -1j], [1, 1j]], "Z": 2**0.5 * np.eye(2)}  # √2 times
MANY = drawn_counts(STATE, 500, 0)


def shadows(qubits, settings, shots):
    """The columns of a GHZ state's counts in random settings."""
    rng, rows = np.random.default_rng(0), []
    for letters in rng.choice([*"XYZ"], (settings, qubits)):
        bras = np.array([BRAS[letter] for letter in letters])
        halves = (reduce(np.multiply.outer, bras[:, :, bit]).ravel() for bit in (0, 1))
        chances = np.abs(sum(halves)) ** 2
        counts = rng.multinomial(shots, chances / chances.sum())
        rows += [("".join(letters), hex(n), counts[n]) for n in np.flatnonzero(counts)]
    return dict(zip(("setting", "outcome", "count"), zip(*rows, strict=True), strict=True))


@pytest.fixture(scope="module")
def few():
    """So many outcomes that only those which occurred are stored, unless there is a readout."""
    return shadows(8, 1000, 5)


@pytest.mark.parametrize("keys", [{}, {"holdout": 0.2}, {"loss": "squared"}], ids=str)
def test_the_seen_outcomes_alone_give_the_loss_and_gradient_of_all(few, rng, keys):
    factor, keys = gaussian(rng, (256, 2), complex) / 20, {"loss": "likelihood"} | keys
    seen, in_full = (
        loss_and_gradient(dm.measurements("pauli", **few), factor, readout=readout, **keys)
        for readout in (None, np.zeros((8, 2)))
    )
    assert seen[0] == pytest.approx(in_full[0], rel=1e-10)
    assert seen[1] == pytest.approx(in_full[1], rel=1e-7)


@pytest.mark.slow
def test_the_seen_outcomes_alone_give_the_fit_and_the_refits_of_all():
    data, keys = shadows(7, 700, 6), {"uncertainty": {"resamples": 2}, "truth": "ghz"}
    seen, in_full = (
        fitted(dm.measurements("pauli", **data), 1, 1, readout=readout, **keys)
        for readout in (None, np.zeros((7, 2)))
    )
    assert np.abs(density(seen.state) - density(in_full.state)).max() < 1e-6
    assert np.abs(density(seen.resamples) - density(in_full.resamples)).max() < 0.01
    for key in "loss", "measurements", "trace":
        assert seen.summary[key] == pytest.approx(in_full.summary[key], rel=1e-4)


def test_memory_follows_the_outcomes_that_were_seen(few, rng):
    fitted(dm.measurements("pauli", **few), 1, iterations=1)  # which loads the libraries
    names = ["".join(word) for word in rng.choice([*"XYZ"], (4000, 13))]
    tracemalloc.start()
    data = dm.measurements("pauli", setting=names, outcome=["1" * 13] * 4000, count=[1] * 4000)
    fitted(data, 1, iterations=2, log_every=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 4000 * 2**13 / 8  # an eighth of one number for each outcome


@pytest.mark.parametrize("seed", range(4))
def test_shadows_of_a_ghz_state_find_its_phase(few, seed):
    data = dm.measurements("pauli", **few)
    summary = fitted(data, 1, 1, truth="ghz", seed=seed).summary
    assert (summary["optimality"], summary["warnings"]) == ("global", [])
    assert summary["fidelity"] > 0.95


def parts(by_rows):
    first = MANY * (np.arange(8) % 2) if by_rows else MANY // 3
    return [as_measurements(first), as_measurements(MANY - first)]


@pytest.mark.parametrize("loss", ["likelihood", "squared"])
@pytest.mark.parametrize("by_rows", [True, False], ids=["by outcomes", "by shots"])
def test_a_setting_in_parts_gives_the_fit_of_the_whole(loss, by_rows):
    whole, split = (fitted(data, 8, loss=loss) for data in (as_measurements(MANY), parts(by_rows)))
    assert split.matrix() == pytest.approx(whole.matrix(), abs=1e-7)
    assert codes(split) == codes(whole)


def test_settings_that_leave_the_state_open_draw_a_warning():
    def without(left_out, rank):
        counts = MANY * ~np.isin(range(27), left_out)[:, None]
        return fitted(as_measurements(counts), rank, iterations=0)

    assert "63 of the 64" in message(without([13], 8), "incomplete_span")
    assert not {"incomplete_span", "missing_basis"} & {*codes(without([13], 1))}
    assert re.search("qubit 2 .* in X", message(without(range(9), 1), "missing_basis"))


@pytest.mark.parametrize(("fidelity", "warned"), [(0.9, False), (0.7, True)])
def test_sites_with_different_states_draw_a_warning(fidelity, warned):
    other = drawn_counts(noisy_state(3, fidelity)[1], 2000, 1)
    found = fitted([as_measurements(MANY), as_measurements(other)], 8).summary["warning_codes"]
    assert found == ["beyond_shot_noise"] * warned


@pytest.mark.parametrize(
    "keys",
    [{"holdout": 0.2}, {"rank": "auto"}, {"loss": "soft_l1"}, {"loss": "squared", "balance": True}],
    ids=str,
)
def test_what_needs_whole_settings_refuses_parts_but_not_repeats(keys):
    keys = {"rank": 8, "iterations": 1} | keys
    with pytest.raises(dm.InputError, match=r"XXX are split over agent 0, agent 1, but .* whole"):
        fitted(parts(by_rows=True), **keys)
    single = [as_measurements(drawn_counts(STATE, 1, seed)) for seed in (1, 2)]
    for data in parts(by_rows=False), single:
        assert fitted(data, **keys).status == "iteration_limit"


def test_only_counts_under_the_squared_loss_draw_the_note():
    def noted(data, loss):
        return "counts_under_squared_loss" in codes(fitted(data, 1, loss=loss, iterations=0))

    expectations = dm.measurements("pauli", pauli=[*"IXYZ"], value=[1, 0, 0, 1])
    assert noted(as_measurements(MANY), "squared")
    assert not noted(as_measurements(MANY), "likelihood") and not noted(expectations, "squared")


@pytest.mark.parametrize(
    ("name", "places"),
    [("ghz", [0, 7]), ("W", [1, 2, 4]), ("011", [3]), ("110", [6]), ("{factor: 100}", [4])],
)
def test_a_target_may_be_named(tmp_path, name, places):
    config = write_yaml(tmp_path / "e.yaml", case("readout", rank=8, truth="NAME"))
    config.write_text(config.read_text().replace("NAME", name))
    result = dm.run(config, out=tmp_path / "out")
    expected = density(result.state)[np.ix_(places, places)].sum().real / len(places)
    assert result.summary["fidelity"] == pytest.approx(expected)
    assert dm.run(tmp_path / "out/config.yaml").summary["fidelity"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "message"),
    [("01", "01 has 2 bits, but the data are of 3 qubits"), ("bell", "no file, and no state")],
)
def test_a_target_that_does_not_fit_is_refused(name, message):
    with pytest.raises(dm.InputError, match=message):
        fitted(as_measurements(MANY), 1, truth=name)
