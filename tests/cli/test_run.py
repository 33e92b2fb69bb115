"""`dmsense run` as users call it."""

import os
import pty
import subprocess
import sys
import termios

import numpy as np
import pytest

import dmsense_mpi as dm
from benchmarks.faults import outcome
from tests.support import (
    DMSENSE,
    ROOT,
    TIMEOUT,
    dense_problem,
    dmsense,
    experiment,
    real_data,
    relative_distance,
    write_sites,
    write_yaml,
)


@pytest.fixture
def config(tmp_path):
    return write_yaml(tmp_path / "small.yaml", experiment(2, iterations=30))


def test_the_demo_reaches_1e_minus_5_within_300_iterations():
    result = dm.run(ROOT / "launch/demo.yaml")
    assert result.summary["agents"] == 8
    assert result.metrics["relative_error"][:301].min() < 1e-5


def test_the_ion_data_on_abilene_come_close_to_the_pooled_fit(tmp_path):
    np.save(tmp_path / "start.npy", 1e-3 * np.random.default_rng(0).normal(size=(11, 8, 4)))
    document = {
        "data": {"files": str(real_data("ion3/sites/agent{agent}.npz"))},
        "network": {"topology": str(real_data("abilene/abilene.gml")), "rounds": 20},
        "solver": {"rank": 4, "step_size": 8, "init": "start.npy", "iterations": 2000},
    }
    result = dm.run(write_yaml(tmp_path / "ions.yaml", document))
    assert (
        relative_distance(result.matrix(), np.load(real_data("ion3/sites/pooled_fit.npy"))) < 5e-3
    )
    assert result.summary["consensus_error"] > 0


@pytest.mark.launches
@pytest.mark.open_mpi
def test_both_layouts_and_the_stored_config_repeat_a_run_bit_for_bit(tmp_path, config):
    log = dmsense("run", config, cwd=tmp_path)
    (first,) = (tmp_path / "runs").iterdir()
    assert ("iteration " in log, f"runs/{first.name}" in log, "\r" in log) == (True, True, False)
    assert dm.load(first).summary["backend"] == "mpi"
    dmsense("run", first / "config.yaml", "--out", tmp_path / "again", ranks=2)
    assert outcome(tmp_path / "again") == outcome(first)


def test_results_are_replaced_only_with_overwrite(tmp_path, config):
    run = ["run", config, "--backend", "local", "--out", tmp_path]
    dmsense(*run)
    assert "--overwrite" in dmsense(*run, "--set", "solver.iterations=5", status=2)
    assert dm.load(tmp_path).summary["iterations"] == 30
    dmsense(*run, "--set", "solver.iterations=5", "--overwrite")
    assert dm.load(tmp_path).metrics["iteration"].tolist() == list(range(6))


@pytest.mark.launches
def test_divergence_exits_with_3_and_says_what_to_change(tmp_path, config):
    output = dmsense("run", config, "--set", "solver.step_size=80", status=3, cwd=tmp_path)
    assert "Lower solver.step_size (it was 80)" in output
    assert "Warning" not in output


def test_a_log_gets_a_bar_if_that_is_asked_for(tmp_path, config):
    assert "\r" in dmsense("run", config, "--backend", "local", "--progress", "bar", cwd=tmp_path)


@pytest.mark.launches
def test_a_terminal_gets_a_bar(tmp_path, config):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    command = [*DMSENSE, "run", config]
    subprocess.run(command, stdout=theirs, stderr=theirs, cwd=tmp_path, timeout=TIMEOUT, check=True)
    shown = os.read(ours, 10**5).decode()
    os.close(ours), os.close(theirs)
    assert " 0/30 " in shown


@pytest.mark.launches
def test_agent_ranks_import_no_more_than_they_need(tmp_path, config):
    script = (
        "import sys; from dmsense_mpi.cli import main; main()\n"  # it returns on all but rank 0
        "heavy = {'scipy', 'networkx', 'yaml', 'pydantic', 'matplotlib', 'numba', 'h5py', 'tqdm'}\n"
        "print(f'imported: {sorted(heavy & set(sys.modules))}')"
    )
    output = dmsense("run", config, ranks=3, program=[sys.executable, "-c", script], cwd=tmp_path)
    assert output.count("imported: []") == 2


def refusal(*arguments, **options):
    """The one message of a refused command."""
    output = dmsense(*arguments, status=2, **options)
    assert "Traceback" not in output
    (message,) = [line for line in output.splitlines() if line.startswith("error:")]
    return message


@pytest.mark.launches
@pytest.mark.open_mpi
def test_a_bad_config_under_mpiexec_gets_one_message(tmp_path, config):
    message = refusal("run", config, "--set", "solver.step_sise=1", ranks=3, cwd=tmp_path)
    assert "step_size" in message
    assert not (tmp_path / "runs").exists()


@pytest.mark.launches
def test_a_wrong_rank_count_names_both_right_ones(tmp_path, config):
    message = refusal("run", config, ranks=4, cwd=tmp_path)
    assert "needs 3 ranks (one only logs) or 2, but it was started with 4" in message


@pytest.mark.launches
@pytest.mark.open_mpi
def test_a_launcher_of_another_mpi_is_noticed(tmp_path, config):
    """Such a launcher sets its variables, but the library starts alone."""
    environment = os.environ | {"SLURM_STEP_NUM_TASKS": "3", "SLURM_PROCID": "0"}
    assert "another MPI" in refusal("run", config, env=environment, cwd=tmp_path)


@pytest.fixture
def sites(tmp_path):
    write_sites(tmp_path, dense_problem([20] * 3)[1])
    return write_yaml(tmp_path / "x.yaml", experiment() | {"data": {"files": "agent{agent}.npz"}})


def spoil(**changes):
    def apply(path):
        arrays = dict(np.load(path))
        np.savez(path, **arrays | {key: change(arrays[key]) for key, change in changes.items()})

    return apply


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (os.remove, "no such file"),
        (lambda path: os.truncate(path, 500), "truncated"),
        (spoil(y=lambda y: y[:-1]), "the 19 values of y"),
        (spoil(y=lambda y: y * np.nan), "y[0] is nan"),
        (spoil(A=np.triu), "not symmetric"),
        (spoil(A=lambda a: a[:, :5, :5]), "dimension 5"),
    ],
    ids=["missing", "truncated", "misshapen", "nan", "asymmetric", "other dimension"],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, sites, fault, cause):
    fault(tmp_path / "agent2.npz")
    with pytest.raises(dm.InputError, match=r"agent2\.npz") as caught:
        dm.run(sites)
    assert cause in str(caught.value)


@pytest.mark.launches
def test_a_bad_file_on_one_rank_gets_one_message(tmp_path, sites):
    os.truncate(tmp_path / "agent2.npz", 500)
    assert "agent2.npz" in refusal("run", sites, ranks=4, cwd=tmp_path)
