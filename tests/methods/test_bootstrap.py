"""Error bars, against refits and formulas that are none of the product's."""

import csv
import signal
import sys

import numpy as np
import pytest

import dmsense_mpi as dm
from benchmarks.states import as_measurements, drawn_counts, effects, noisy_state
from dmsense_mpi.seeds import stream
from tests.quantum import case, density, fitted, likeliest
from tests.running import wait_until
from tests.support import (
    ROOT,
    codes,
    dense_problem,
    dmsense,
    finished,
    measured,
    message,
    started,
    write_yaml,
)
from tests.surveys import FIELD, lengths, mapped, only

KET, STATE = noisy_state(2, 0.8)
COUNTS = drawn_counts(STATE, 500, 0)
SYNTHETIC = {
    "data": {
        "operator": "pauli",
        "synthetic": {"dimension": 4, "rank": 2, "measurements": 9, "shots": 500},
    },
    "network": {"topology": {"generator": "path", "agents": 3}},
    "solver": {"rank": 4, "loss": "likelihood"},
    "uncertainty": {"resamples": 12, "level": 0.5},
}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def resampled(data, rank, resamples=100, **keys):
    return fitted(data, rank, **{"uncertainty": {"resamples": resamples}, "agents": 1} | keys)


def test_the_stored_counts_have_the_deviation_of_an_independent_bootstrap():
    result = dm.run(case("counts", "clean.csv"), {"uncertainty": {}})
    summary, bars = result.summary, result.summary["uncertainty"]
    assert summary["fidelity"] == pytest.approx(0.923177, abs=1e-6)
    assert bars["fidelity"]["std"] == pytest.approx(0.0085, rel=0.15)
    assert (result.resamples.shape, summary["warnings"]) == ((200, 4, 4), [])
    for name, bar in bars.items():
        assert np.all(
            (np.less_equal(bar["low"], summary[name])) & np.less(summary[name], bar["high"])
        )
    spectra = np.linalg.eigvalsh(density(result.resamples))[:, ::-1]
    assert bars["eigenvalues"]["std"] == pytest.approx(spectra.std(axis=0, ddof=1), rel=1e-3)
    purities, bar = np.square(spectra).sum(axis=1), bars["purity"]
    mirrored = 2 * summary["purity"] - np.sort(purities)[[-5, 4]]
    assert [bar["low"], bar["high"]] == pytest.approx(mirrored, abs=bar["std"] / 2)


def test_error_bars_do_not_depend_on_the_unit_of_exposure():
    """Some of these fits end on a step that is lost in rounding."""
    kets = [a + b for a in "HVDR" for b in "HVDR"]
    count = 100 * np.array([45, 5, 25, 25, 5, 45, 25, 25, 25, 25, 43, 25, 25, 25, 25, 7])
    deviations = []
    for unit in 1, 1e-7, 1e-8, 1e-9:
        data = dm.measurements("projectors", projector=kets, count=count, exposure=[unit])
        bars = resampled(data, 4, 20, agents=2, truth="00").summary["uncertainty"]
        deviations.append(bars["fidelity"]["std"])
    assert deviations == pytest.approx([deviations[0]] * 4, rel=1e-2)
    assert deviations[0] == pytest.approx(0.005, rel=0.4)  # √(0.45 × 0.55 / 10,000)


def test_each_refit_is_the_best_fit_of_its_resample_even_at_a_higher_rank():
    counts = drawn_counts(noisy_state(2, 0.98)[1], 300, 1)
    result, ranks = resampled(as_measurements(counts), 4, 12), []
    for number, refit in enumerate(density(result.resamples)):
        drawn = np.zeros_like(counts)
        drawn[counts > 0] = stream(0, f"resample {number}").poisson(counts[counts > 0])
        assert refit == pytest.approx(likeliest(effects(2), drawn), abs=1e-4)
        ranks.append(np.linalg.matrix_rank(refit, 1e-3))
    assert max(ranks) > np.linalg.matrix_rank(density(result.state), 1e-8)


def test_eigenvalues_that_vanish_or_are_equal_lie_in_their_intervals():
    state = noisy_state(3, 0.93)[1]
    summary = resampled(as_measurements(drawn_counts(state, 1000, 0)), 8, 40).summary
    bar, true = summary["uncertainty"]["eigenvalues"], np.linalg.eigvalsh(state)[::-1]
    assert summary["eigenvalues"][-1] < 1e-9
    assert np.all((bar["low"] < true) & (true < bar["high"]))
    assert bar["high"][0] - bar["low"][0] < 6 * bar["std"][0]


def test_single_shots_and_settings_in_parts_keep_their_noise():
    """For one qubit, each setting gives one coordinate of the Bloch vector."""
    counts = np.tile([60, 40], (3, 1))
    for parts in [counts], [counts * [1, 0], counts * [0, 1]]:
        data = [as_measurements(part) for part in parts]
        bar = resampled(data, 2, 200, truth="0").summary["uncertainty"]["fidelity"]
        assert bar["std"] == pytest.approx((0.6 * 0.4 / 100) ** 0.5, rel=0.15)
    ket, state = noisy_state(4, 1.0)
    result = resampled(as_measurements(drawn_counts(state, 1, 0)), 1, 10, truth=ket)
    assert result.summary["uncertainty"]["fidelity"]["std"] > 0.02


def test_projectors_have_the_noise_of_their_counts_whatever_the_exposure():
    counts, exposure = np.array([300, 100, 200, 200, 200, 200]), np.full(6, 50.0)
    data = dm.measurements("projectors", projector=[*"HVDARL"], count=counts, exposure=exposure)
    bars = resampled(data, 2, 200, truth="0").summary["uncertainty"]
    assert bars["fidelity"]["std"] == pytest.approx((0.75 * 0.25 / 400) ** 0.5, rel=0.15)
    assert bars["intensity"]["std"] == pytest.approx(1200**0.5 / 150, rel=0.15)


@pytest.mark.parametrize("keys", [{}, {"link_failure": 0.2}, {"rank": "auto"}], ids=str)
def test_least_squares_has_the_deviation_of_its_linearization(keys):
    truth, shares = dense_problem([40, 80], dimension=5, rank=1, noise=0.02)
    result = resampled(measured(shares), **{"rank": 1, "loss": "squared"} | keys)
    slopes = 2 * np.concatenate([matrices for matrices, _ in shares]) @ truth[:, 0]
    expected = 0.02 * np.sqrt(4 * truth.T @ np.linalg.inv(slopes.T @ slopes) @ truth).item()
    assert result.summary["uncertainty"]["eigenvalues"]["std"] == pytest.approx([expected], rel=0.3)


@pytest.mark.parametrize("anchors", [6, 0])
def test_a_map_has_the_errors_of_its_linearization(anchors):
    spoiled = FIELD._replace(anchors=FIELD.anchors[:anchors])
    noise = np.random.default_rng(1).normal(0, 0.05, len(FIELD.pairs))
    survey = spoiled._replace(ranges=lengths(FIELD.points, FIELD.pairs) + noise)
    result = mapped(survey, uncertainty={"resamples": 60})
    (i, j), free = survey.pairs.T, ~np.isin(np.arange(80), survey.anchors)
    slopes, rows = np.zeros((len(i), 80, 2)), np.arange(len(i))
    slopes[rows, i] = (survey.points[i] - survey.points[j]) / survey.ranges[:, None]
    slopes[rows, j] = -slopes[rows, i]
    inverse = np.linalg.pinv(slopes[:, free].reshape(len(i), -1), 1e-8)
    expected = 0.05 * np.linalg.norm(inverse.reshape(free.sum(), -1), axis=1)
    assert result.errors[free] == pytest.approx(expected, rel=0.35)
    assert np.median(result.errors[free] / expected) == pytest.approx(1, abs=0.1)
    assert not result.errors[~free].any()
    assert np.abs(result.resamples.mean(axis=0) - result.coordinates).max() < expected.max()


def test_a_node_that_could_lie_elsewhere_has_no_finite_error(tmp_path, command):
    node = min(set(range(80)) - set(FIELD.anchors))
    touching = (FIELD.pairs == node).any(axis=1)
    survey = only(FIELD, ~touching | (touching.cumsum() == 1))
    mapped(survey, loss="soft_l1", loss_scale=0.2, uncertainty={"resamples": 3}, out=tmp_path)
    assert np.flatnonzero(np.isinf(dm.load(tmp_path).errors)).tolist() == [node]
    command("plot", tmp_path, "--out", "map.svg")
    assert "95% error ellipse" in (tmp_path / "map.svg").read_text()


def test_resamples_share_rounds_and_depend_on_the_seed_alone():
    few, many = (dm.run(SYNTHETIC, {"uncertainty.resamples": count}) for count in (2, 70))
    assert few.resamples == pytest.approx(many.resamples[:2], abs=1e-9)
    rounds = [each.summary["bootstrap"]["gossip_rounds"] for each in (few, many)]
    assert rounds[1] < 5 * rounds[0]
    first, second = (resampled(as_measurements(COUNTS), 4, 2, seed=seed) for seed in (0, 1))
    assert np.abs(density(first.resamples) - density(second.resamples)).max() > 1e-3


def test_the_fit_and_its_log_are_as_without_and_a_resume_adds_resamples(tmp_path):
    whole, plain = (
        dm.run(SYNTHETIC),
        dm.run(SYNTHETIC, {"uncertainty": None, "solver.method": "auto"}, out=tmp_path),
    )
    assert np.array_equal(whole.estimate, plain.estimate)
    assert whole.summary["iterations"] == plain.summary["iterations"]
    for count in 5, 12, 4:
        later = dm.run(SYNTHETIC, {"uncertainty.resamples": count}, out=tmp_path, resume=True)
        assert later.resamples == pytest.approx(whole.resamples[:count], abs=1e-9)
        assert np.array_equal(later.metrics["loss"], plain.metrics["loss"])
    without = {"uncertainty": None, "solver.method": "auto"}
    assert dm.run(SYNTHETIC, without, out=tmp_path, resume=True).resamples is None
    assert dm.load(tmp_path).resamples is None


@pytest.mark.slow
@pytest.mark.launches
def test_ranks_stop_in_the_bootstrap_and_resume_to_the_refits_of_one_process(tmp_path):
    pair = {"topology": {"generator": "path", "agents": 2}}
    document = SYNTHETIC | {"checkpoint": {"every": 25}, "network": pair}
    config, out = write_yaml(tmp_path / "e.yaml", document), tmp_path / "out"
    with started("run", config, "--out", out, "--set", "uncertainty.resamples=100000") as process:
        wait_until(lambda: b"bootstrap:" in process.stderr.readline(), process)
        process.send_signal(signal.SIGINT)
        finished(process, 4)
    assert dm.load(out).status == "interrupted" and "uncertainty" not in dm.load(out).summary
    output = dmsense("run", config, "--out", out, "--resume", "--progress", "bar")
    assert "/12" in output and "(50% interval: " in output
    expected = density(dm.run(document).resamples)
    assert density(dm.load(out).resamples) == pytest.approx(expected, abs=1e-4)


def test_warnings_of_bias_and_of_few_resamples_come_where_they_are_true():
    data, ket = as_measurements(COUNTS), noisy_state(4, 1.0)[0]
    assert not codes(resampled(data, 4, truth=KET))
    assert codes(resampled(data, 4, 20)) == ["too_few_resamples"]
    pure = resampled(as_measurements(drawn_counts(density(ket[:, None]), 5, 0)), 1, truth=ket)
    assert "fidelity" in message(pure, "biased") and "bars_too_small" not in codes(pure)
    bar = pure.summary["uncertainty"]["fidelity"]
    assert bar["low"] <= pure.summary["fidelity"] < 0.99 < bar["high"] <= 1


def test_where_counts_leave_the_state_open_a_chosen_rank_and_a_bar_that_collapses_draw_warnings():
    bell = density(np.array([[1], [0], [0], [1]]) / 2**0.5)
    counts = drawn_counts(bell, 100, 0)
    assert not {"bars_too_small", "bars_assume_rank"} & {
        *codes(resampled(as_measurements(counts), "auto", 2))
    }
    counts[1] = 0  # that setting was not measured
    data = as_measurements(counts)
    assert "purity" in message(resampled(data, 4), "bars_too_small")
    assert "bars_too_small" not in codes(resampled(data, 1))
    assert "rank 1" in message(resampled(data, "auto", 2), "bars_assume_rank")


def test_check_forecasts_the_bootstrap(tmp_path, command):
    assert "12 refits, 12 at a time" in command("check", write_yaml(tmp_path / "e.yaml", SYNTHETIC))


def test_the_limit_of_iterations_holds_for_the_fit_and_for_each_refit():
    unfinished = resampled(as_measurements(COUNTS), 4, iterations=3)
    assert "no_error_bars" in codes(unfinished)
    assert unfinished.resamples is None and "uncertainty" not in unfinished.summary
    start = fitted(as_measurements(COUNTS), 4).estimate
    needed = fitted(as_measurements(COUNTS), 4, 1, init=start, tolerance=1e-3).summary["iterations"]
    keys = {"init": start, "tolerance": 1e-3, "iterations": needed}
    assert "refits_unfinished" in codes(resampled(as_measurements(COUNTS), 4, **keys))


def test_few_measurements_to_spare_draw_a_warning_and_none_a_refusal():
    def of(count):
        return resampled(measured(dense_problem([count], 3, 1, noise=0.01)[1]), 1, loss="squared")

    assert "with 6 more" in message(of(9), "few_residuals")
    assert not codes(of(30))
    with pytest.raises(dm.InputError, match="3 measurements leave none beside 3 unknowns"):
        of(3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"solver.method": "tracking"}, "uncertainty goes with solver.method: auto only"),
        ({"solver.tolerance": 0}, "solver.tolerance cannot be 0"),
        ({"uncertainty.level": 95}, "uncertainty.level is '95', but should be less than 1"),
        ({"uncertainty.resamples": 1}, "uncertainty.resamples is '1'"),
    ],
)
def test_what_cannot_work_is_refused_by_name(settings, message):
    with pytest.raises(dm.InputError, match=message):
        dm.run(SYNTHETIC, settings)


def test_a_sweep_lists_the_error_bars(tmp_path, command):
    write_yaml(tmp_path / "e.yaml", SYNTHETIC)
    sweep = write_yaml(tmp_path / "s.yaml", {"experiment": "e.yaml", "grid": {"seed": [0]}})
    command("sweep", sweep, "--out", "out")
    (row,) = csv.DictReader((tmp_path / "out/sweep.csv").read_text().splitlines())
    bar = dm.run(SYNTHETIC).summary["uncertainty"]["fidelity"]
    assert [float(row[f"fidelity_{key}"]) for key in bar] == pytest.approx([*bar.values()])


@pytest.mark.slow
def test_the_qiskit_example_finds_its_circuits_fidelity(tmp_path):
    dmsense(tmp_path, program=[sys.executable, ROOT / "launch/qiskit_tomography.py"])
    result = dm.load(tmp_path)
    bar = result.summary["uncertainty"]["fidelity"]
    assert abs(result.summary["fidelity"] - 0.94) < 3 * bar["std"] < 0.012
    assert density(result.state)[1, 1].real == pytest.approx(0.03, abs=0.01)  # qubit 0 has flipped


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_bars_of_sketches_allow_for_the_noise_that_the_fit_absorbs():
    """The reference is the linearized fit's covariance under the true noise."""
    truth, a = np.split(np.random.default_rng(0).normal(size=(152, 12)), [2])
    clean = np.square(a @ truth.T).sum(axis=1)
    inverse = np.linalg.pinv(2 * (a[:, :, None] * (a @ truth.T)[:, None]).reshape(150, -1), 1e-8)
    changes = inverse.T.reshape(150, 12, 2) @ truth
    expected, told = np.tensordot((0.05 * clean) ** 2, (changes + changes.mT) ** 2, 1), []
    for seed in range(12):
        y = clean * np.random.default_rng(seed).normal(1, 0.05, 150)
        data = dm.measurements("rank_one", a=a, y=y)
        refits = dm.solve(data, np.eye(1), 2, uncertainty={"resamples": 40}).resamples
        told.append((refits @ refits.mT).var(axis=0, ddof=1))
    assert np.median(np.sqrt(np.mean(told, axis=0) / expected)) == pytest.approx(1, abs=0.1)
