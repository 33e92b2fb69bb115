"""Comparisons on noisy data, and on networks that are slow or late."""

import csv

import numpy as np
import pytest
import yaml

import dmsense_mpi as dm
from dmsense_mpi.studies.comparison import OWN_LOSSES
from tests.support import ROOT, experiment, write_yaml


def compared(command, folder, *options):
    """The rows of the table, and all that was printed."""
    printed = command("compare", folder, *options)
    return [*csv.DictReader((folder / "comparison.csv").read_text().splitlines())], printed


@pytest.mark.slow
def test_the_example_gives_the_time_for_each_method_and_each_delay(command, tmp_path):
    sweep = yaml.safe_load((ROOT / "launch/slow_network.yaml").read_text())
    sweep["experiment"], sweep["set"]["solver"]["iterations"] = str(ROOT / "launch/admm.yaml"), 120
    sweep["grid"] |= {"network.delay": [0, 2], "solver.step_size": [0.05, 0.3], "seed": [0]}
    sweep["grid"]["solver.method"] = sweep["grid"]["solver.method"][-2:]
    command("sweep", write_yaml(tmp_path / "s.yaml", sweep), "--out", "out", "--jobs", 1)
    options = "--cost", "simulated_seconds", "--metric", "worst_error", "--accuracy", 0.05
    rows, _ = compared(command, tmp_path / "out", *options)
    assert [(row["network.delay"], row["method"], row["solver.step_size"]) for row in rows] == [
        (delay, method, "0.3") for delay in "02" for method in ("tracking", "admm.py:Admm")
    ]
    rounds, gradients = float(rows[0]["rounds"]), float(rows[0]["gradients"])
    expected = rounds * (0.05 + 736 / 1e6) + 0.01 * gradients
    assert float(rows[0]["simulated_seconds"]) == pytest.approx(expected)
    assert 0 < float(rows[2]["simulated_seconds"]) < 0.06 * float(rows[2]["rounds"])
    command("plot", "out", "--x", "simulated_seconds", "--y", "worst")
    for name in "comparison.png", "plot.png":
        assert (tmp_path / "out" / name).read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("options", [("compare", "--cost"), ("plot", "--x")], ids=str)
def test_runs_with_no_clock_have_no_simulated_cost(command, tmp_path, options):
    dm.run(experiment(iterations=2), out=tmp_path / "out")
    with pytest.raises(dm.InputError, match=r"0 in all these runs. Run them with network.latency"):
        command(options[0], "out", options[1], "simulated_seconds")
    assert "simulated" not in command("compare", "out")


def test_a_loss_that_only_disagreement_has_lowered_wins_nothing(command, tmp_path):
    document = experiment(6, init="spectral", iterations=300, step_size=0.2)
    document["data"]["synthetic"]["noise"], document["network"]["rounds"] = 0.3, 1
    for method in "dgd", "tracking":
        dm.run(document, {"solver.method": method}, out=tmp_path / method)
    apart, least = dm.load(tmp_path / "dgd"), dm.load(tmp_path / "tracking").summary["loss"]
    assert apart.metrics["loss"][-1] < 0.99 * least < least < apart.summary["loss"]

    options = tmp_path / "tracking", "--metric", "loss", "--accuracy"
    rows, printed = compared(command, tmp_path / "dgd", *options, 1.0001 * least)
    assert [row["reached"] for row in rows] == ["0", "1"]
    assert float(rows[0]["final_loss"]) > apart.summary["loss"]
    assert float(rows[1]["final_loss"]) == pytest.approx(least)
    assert OWN_LOSSES in printed
    rows, _ = compared(command, tmp_path / "dgd", *options, 0.995 * least)
    assert [row["reached"] for row in rows] == ["0", "0"]


@pytest.mark.parametrize(("init", "noted"), [("spectral", True), ("small_random", False)])
def test_a_costly_set_up_is_noted(command, tmp_path, init, noted):
    document = experiment(method="tracking", init=init, step_size=0.3)
    result = dm.run(document, out=tmp_path / "out")
    for name in "gossip_rounds", "bytes_sent", "gradient_evaluations":
        assert result.summary[f"setup_{name}"] == result.metrics[name][0]
    note = f"Of its rounds, the set-up takes {result.summary['setup_gossip_rounds']}."
    assert (note in command("compare", "out")) == noted


def test_8_bits_save_three_times_the_bytes_with_the_spectral_start_counted():
    document = experiment(6, method="tracking", step_size=0.02, init="spectral")
    document["data"]["synthetic"] |= {"dimension": 20, "measurements": 600, "noise": 0.05}
    codings = ({"rounds": 2, "compression": each} for each in (None, {"bits": 8}))
    whole, coded = (dm.run(document, {"network": keys}) for keys in codings)
    assert whole.status == coded.status == "converged"
    assert np.allclose(whole.matrix(), coded.matrix(), atol=1e-7)
    assert whole.summary["bytes_sent"] > 3 * coded.summary["bytes_sent"]
    assert whole.summary["setup_bytes_sent"] < 0.02 * whole.summary["bytes_sent"]
