"""What is recorded of a result, and how closely a later version must repeat it."""

import json
import warnings
from contextlib import chdir
from pathlib import Path

import numpy as np

import dmsense_mpi as dm
from tests.support import SET_UPS

SAMPLES = Path(__file__).parent / "samples"
ANSWER = 1e-7  # the distance between two fits that have converged, relative to their size
ROUNDING = 1e-9  # the same between two computations of one iterate
REFITS = 1e-2  # between error bars from the same resamples. Other resamples are some 20% away.
CORRECTED = 1.5  # and between those with and without the corrections for leverage and bias

FACTS = (
    "method",
    "operator",
    "status",
    "optimality",
    "rank",
    "effective_rank",
    "exact_measurements",
    "outliers",
    "loose_nodes",
    "lost_agents",
    "lost_at",
    "unmeasured_rows",
    "unmeasured_columns",
)
COUNTS = "iterations", "gradient_evaluations", "gossip_rounds", "bytes_sent"
FIGURES = "loss", "holdout_loss", "ridge", "floor", "fidelity", "purity", "intensity", "range_noise"


def read(name):
    return json.loads((SAMPLES / name).read_text())


def answers():
    """The recorded runs, with the keys that keep the meaning which they had in that version."""
    runs = read("recorded_answers.json")
    solvers = {name: run["experiment"]["solver"] for name, run in runs.items()}
    for name in "counts-squared", "map-wrong-anchor":
        solvers[name]["loss"] = "squared"
    solvers["table"]["ridge"] = runs["table"]["summary"]["ridge"] = 0
    for name in "ridge-auto", "ridge-auto-rank-auto", "cut-short-ridge-path":
        solvers[name] |= {"loss": "soft_l1", "loss_scale": 1e8}  # squared, but not the Bayesian fit
    for name, solver in solvers.items():
        solver |= SET_UPS.get(f"answers/{name}", {}).get("solver", {})
    return runs


def run(experiment, settings=None, **options):
    """The result of an experiment whose paths start in the folder of the samples."""
    with chdir(SAMPLES), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        return dm.run(experiment, settings, **options)


def arrays_of(result):
    """Its answers, in forms that no rotation of the factor changes."""
    arrays = {"answer": result.matrix(), "predictions": result.predictions, "errors": result.errors}
    if result.state is not None:
        arrays["state"] = result.state @ result.state.conj().T
    if "range_noise" in result.summary:
        points = result.coordinates
        arrays["answer"] = np.linalg.norm(points[:, None] - points[:4], axis=2)
        arrays["coordinates"] = np.abs(points)  # without anchors an axis may point either way
    elif result.resamples is not None:
        arrays["spread"] = (result.resamples @ result.resamples.conj().mT).std(axis=0)
    if result.summary["method"] not in ("auto", "nuclear_norm"):
        arrays["factors"] = result.factors
    return {name: array for name, array in arrays.items() if array is not None}


def distance(array, stored):
    """Relative to a stored array, which is a real part and perhaps an imaginary one."""
    stored = sum(unit * np.array(part) for unit, part in zip((1, 1j), stored, strict=False))
    assert array.shape == stored.shape
    return np.linalg.norm(array - stored) / (np.linalg.norm(stored) or 1)


def assert_repeats(recorded, result):
    """A fixed-step method must keep its iterates. `auto` may find a lower loss instead."""
    before, now, arrays = recorded["summary"], result.summary, arrays_of(result)
    assert {key: now.get(key) for key in FACTS} == {key: before.get(key) for key in FACTS}
    assert _codes(now, before) == before["warning_codes"]
    assert result.names == recorded["names"]
    assert result.column_names == recorded["column_names"]
    assert arrays.keys() == recorded["arrays"].keys()
    np.testing.assert_allclose(now.get("ridge", 0), before.get("ridge", 0), rtol=1e-6)

    apart = {name: distance(arrays[name], stored) for name, stored in recorded["arrays"].items()}
    tolerance = recorded.get("tolerance", ROUNDING if "factors" in arrays else ANSWER)
    if "factors" in arrays and tolerance == ROUNDING:
        assert now["iterations"] == before["iterations"]
    elif now["method"] == "auto" and apart["answer"] > tolerance:
        assert now["loss"] < before["loss"] * (1 - ROUNDING), f"another answer: {apart}"
        return
    elif "factors" in arrays:
        del apart["factors"]  # which another path to the same answer may leave rotated
    bars = REFITS if "range_noise" in now else CORRECTED
    for name, found in apart.items():
        assert found < (min(bars, 0.2) if name in ("spread", "errors") else tolerance), (
            name,
            found,
        )
    for key in FIGURES:
        expected = before.get(key, np.nan)
        np.testing.assert_allclose(now.get(key, np.nan), expected, 1e-4, 1e-9, err_msg=key)
    _assert_same_error_bars(before.get("uncertainty", {}), now.get("uncertainty", {}), bars)


def _codes(now, before):
    """A checkpoint of format 1 holds its warnings as text. Those are known by their wording."""
    stored = dict(zip(before["warnings"], before["warning_codes"], strict=True))
    pairs = zip(now["warnings"], now["warning_codes"], strict=True)
    return [stored.get(text) if code == "unknown" else code for text, code in pairs]


def _assert_same_error_bars(before, now, share):
    assert now.keys() == before.keys()
    for quantity, bars in before.items():
        leeway = share * np.max(bars["std"])
        for key, expected in bars.items():
            np.testing.assert_allclose(now[quantity][key], expected, 0, leeway, err_msg=quantity)
