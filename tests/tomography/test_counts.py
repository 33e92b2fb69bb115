"""Counts with few shots, in parts, and under the squared loss; and targets that have names."""

import json
import re
import tracemalloc

import numpy as np
import pytest

import dmsense_mpi as dm
from benchmarks.states import as_measurements, drawn_counts, effects, noisy_state
from dmsense_mpi.sensing.kinds import products
from dmsense_mpi.sensing.kinds.pauli.counts import PauliCounts
from dmsense_mpi.sensing.kinds.pauli.seen import SeenOutcomes
from tests.quantum import case, density, fitted, likeliest
from tests.support import write_yaml

KET, STATE = noisy_state(3, 0.9)
FEW = drawn_counts(STATE, np.r_[0, 5000, [3] * 25], 0)  # a setting with no shot, and one with all
MANY = drawn_counts(STATE, 500, 0)


@pytest.fixture
def compact(monkeypatch):
    monkeypatch.setattr(products, "WORTH_COMPILING", 0)


def shadows(qubits, settings, shots):
    """The columns of a GHZ state's counts in random settings."""
    rng, ket = np.random.default_rng(0), np.eye(2**qubits)[[0, -1]].sum(axis=0) / 2**0.5
    letters = rng.integers(3, size=(settings, qubits), dtype=np.uint8)
    chances = PauliCounts(letters).measure(ket[:, None]).reshape(settings, -1)
    counts = rng.multinomial(shots, chances / chances.sum(axis=1, keepdims=True))
    places, outcomes = np.nonzero(counts)
    names = ["".join(word) for word in np.array([*"XYZ"])[letters[places]]]
    return {"setting": names, "outcome": [*map(hex, outcomes)], "count": counts[places, outcomes]}


@pytest.mark.slow
@pytest.mark.parametrize("keys", [{}, {"holdout": 0.2}, {"uncertainty": {"resamples": 3}}], ids=str)
def test_the_seen_outcomes_alone_give_what_all_outcomes_do(monkeypatch, keys):
    in_full = fitted(as_measurements(FEW), 8, **keys)
    monkeypatch.setattr(products, "WORTH_COMPILING", 0)
    data = as_measurements(FEW)
    assert isinstance(data.for_a_run().operator, SeenOutcomes)
    seen = fitted(data, 8, **keys)
    assert density(seen.state) == pytest.approx(density(in_full.state), abs=1e-6)
    for key in "loss", "holdout_loss", "measurements", "trace":
        assert seen.summary.get(key, 0) == pytest.approx(in_full.summary.get(key, 0), rel=1e-4)
    if "uncertainty" in keys:
        assert density(seen.resamples) == pytest.approx(density(in_full.resamples), abs=0.01)
    if not keys:
        assert density(seen.state) == pytest.approx(likeliest(effects(3), FEW), abs=1e-5)


@pytest.mark.parametrize("keys", [{"loss": "squared"}, {"readout": [[0.1, 0.2]] * 3}], ids=str)
def test_another_loss_or_a_readout_gets_all_outcomes(monkeypatch, keys):
    expected = fitted(as_measurements(FEW), 2, iterations=5, **keys).estimate
    monkeypatch.setattr(products, "WORTH_COMPILING", 0)
    assert np.array_equal(fitted(as_measurements(FEW), 2, iterations=5, **keys).estimate, expected)


def test_a_caller_still_sees_a_row_for_every_outcome(compact):
    shots = FEW[1:].sum(axis=1, keepdims=True)
    data = as_measurements(FEW)
    assert (data.group, data.groups, data.operator.count) == (8, 26, 208)
    assert np.array_equal(data.y.reshape(-1, 8), FEW[1:] / shots)
    assert np.array_equal(as_measurements(FEW).select_groups(np.array([1])).weight, [3] * 8)
    (share,), _ = dm.synthetic("pauli", dimension=8, rank=1, measurements=9, shots=2)
    assert share.y.reshape(9, 8).sum(axis=1) == pytest.approx(1)


def test_memory_follows_the_outcomes_that_were_seen(compact, rng):
    fitted(as_measurements(FEW), 1, iterations=1)  # which loads the libraries
    names = ["".join(word) for word in rng.choice([*"XYZ"], (4000, 13))]
    tracemalloc.start()
    data = dm.measurements("pauli", setting=names, outcome=["1" * 13] * 4000, count=[1] * 4000)
    fitted(data, 1, iterations=2, log_every=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 4000 * 2**13 / 8  # an eighth of one number for each outcome


def test_a_checkpoint_of_the_first_release_knows_its_counts_in_either_form(tmp_path, monkeypatch):
    fitted(as_measurements(FEW), 2, iterations=3, out=tmp_path)
    for path in tmp_path.glob("checkpoints/*"):
        arrays = dict(np.load(path))
        facts = {k: v for k, v in json.loads(arrays["facts"].item()).items() if k != "stage"}
        np.savez(path, **arrays | {"facts": json.dumps(facts)})
    monkeypatch.setattr(products, "WORTH_COMPILING", 0)
    with pytest.raises(dm.InputError, match="the data of agent 0 changed"):
        fitted(as_measurements(2 * FEW), 2, iterations=6, out=tmp_path, resume=True)
    result = fitted(as_measurements(FEW), 2, iterations=6, out=tmp_path, resume=True)
    assert result.metrics["iteration"].tolist() == list(range(7))


@pytest.mark.parametrize("seed", range(8))
def test_shadows_of_a_ghz_state_find_its_phase(seed):
    data = dm.measurements("pauli", **shadows(8, 1000, 5))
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
    assert split.summary["warnings"] == whole.summary["warnings"]


@pytest.mark.parametrize(
    ("left_out", "rank", "warning"),
    [([13], 8, "span only 63 of the 64"), ([13], 1, None), (range(9), 1, "qubit 2 .* in X")],
)
def test_settings_that_leave_the_state_open_draw_a_warning(left_out, rank, warning):
    counts = MANY * ~np.isin(range(27), left_out)[:, None]
    found = fitted(as_measurements(counts), rank, iterations=0).summary["warnings"]
    assert [bool(re.search(warning, w)) for w in found if "other states" in w] == [True] * bool(
        warning
    )


@pytest.mark.parametrize(("fidelity", "warned"), [(0.9, False), (0.7, True)])
def test_sites_with_different_states_draw_a_warning(fidelity, warned):
    other = drawn_counts(noisy_state(3, fidelity)[1], 2000, 1)
    found = fitted([as_measurements(MANY), as_measurements(other)], 8).summary["warnings"]
    assert ["by more than their noise" in each for each in found] == [True] * warned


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
        warnings = fitted(data, 1, loss=loss, iterations=0).summary["warnings"]
        return any("solver.loss: likelihood" in each for each in warnings)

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
