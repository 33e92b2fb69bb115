"""The commands around a run: init, check, topology and doctor."""

import os
import re
from pathlib import Path

import pytest

import dmsense_mpi as dm
from dmsense_mpi.limits import readable_size
from tests.support import ROOT, dense_problem, dmsense, experiment, write_sites, write_yaml


def test_the_starter_converges_and_is_not_replaced_unasked(command):
    command("init", "study")
    assert dm.run("study/experiment.yaml").summary["relative_error"] < 1e-8
    with pytest.raises(dm.InputError, match="exists"):
        command("init", "study")


def test_check_reports_the_papers_conditions_and_runs_nothing(command, tmp_path):
    output = command("check", ROOT / "launch/demo.yaml")
    for fact in ("rho = 0.8047", "K = 58", "lower bound", "Lemma 1"):
        assert fact in output
    assert re.search(
        r"rho\^K <= m\^-6 +yes .*condition \(12\) asks for more, and is not checked", output
    )
    assert re.search(r"N / \(r d kappa\^2\) +10,", output)
    assert "dgd2 needs K = 58" in command(
        "check", ROOT / "launch/demo.yaml", "--set", "network.rounds=4"
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("method", ["dgd2", "tracking"])
def test_check_forecasts_the_traffic_of_a_run(command, tmp_path, method):
    config = write_yaml(tmp_path / "x.yaml", experiment(5, "star", method=method, iterations=2))
    sent = dm.run(config).metrics["bytes_sent"]
    assert f"{readable_size(sent[2] - sent[1])} in all" in command("check", config)


@pytest.mark.parametrize(("rank", "rows"), [("auto", 2), (2, 0)])
def test_check_says_which_costs_grow_with_a_rank_yet_to_be_chosen(command, tmp_path, rank, rows):
    config = write_yaml(tmp_path / "x.yaml", experiment(method="auto", rank=rank))
    assert " ".join(command("check", config).split()).count("grows with the rank") == rows


def test_check_reads_every_agents_file(command, tmp_path):
    write_sites(tmp_path, dense_problem([20] * 2)[1])
    config = write_yaml(tmp_path / "x.yaml", experiment() | {"data": {"files": "agent{agent}.npz"}})
    with pytest.raises(dm.InputError, match=r"agent2\.npz"):
        command("check", config)


def test_a_topology_is_generated_converted_and_shown(command):
    command("topology", "generate", "ring", "--agents", 8, "--out", "ring.yaml")
    command("topology", "convert", "ring.yaml", "ring.graphml")
    shown = " ".join(command("topology", "show", "ring.graphml").split())
    for fact in ("degrees 2 to 2", "diameter 4", "rho 0.804738", "58 rounds"):  # (1 + sqrt 2) / 3
        assert fact in shown
    assert command("topology", "generate", "ring", "--agents", 8) == Path("ring.yaml").read_text()


def test_converting_warns_where_weights_are_lost(command):
    flags = "--agents", 3, "--weights", "lazy_metropolis", "--out", "a.yaml"
    command("topology", "generate", "path", *flags)
    assert "only YAML keeps the weights" in command("topology", "convert", "a.yaml", "a.gml")


@pytest.mark.launches
@pytest.mark.open_mpi
def test_doctor_tries_two_ranks():
    output = dmsense("doctor", env=os.environ | {"OMP_NUM_THREADS": "1"})
    assert re.search(r"2 ranks on \S+ exchange a 50×4 block in \d+ µs", output)
    assert "OMP_NUM_THREADS" in output
    assert "work together" in output
