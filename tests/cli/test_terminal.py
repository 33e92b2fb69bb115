"""A terminal that closes, a reader that leaves, Ctrl-Z, and places that cannot be written."""

import io
import os
import pty
import signal
import time
from functools import partial

import psutil
import pytest

import dmsense_mpi as dm
from benchmarks.faults import rows_in
from tests.running import endless, goes_on, under_way, wait_until
from tests.support import CASES, dmsense, experiment, finished, write_yaml

ON_RANKS = [pytest.mark.launches, pytest.mark.slow]
on_both_backends = pytest.mark.parametrize(
    "backend", ["local", pytest.param("mpi", marks=ON_RANKS, id="ranks")]
)


@on_both_backends
def test_a_terminal_that_closes_ends_the_run_in_a_checkpoint(tmp_path, backend):
    ours, theirs = pty.openpty()
    options = {"preexec_fn": partial(os.login_tty, theirs)}
    out = tmp_path / "out"
    with under_way(endless(tmp_path), out, "--backend", backend, **options) as (process, _):
        os.close(theirs), os.close(ours)
        finished(process, 4)
    assert dm.load(out).status == "interrupted"
    assert any(out.glob("checkpoints/*"))


def test_under_nohup_a_hangup_changes_nothing(tmp_path):
    options = {"preexec_fn": partial(signal.signal, signal.SIGHUP, signal.SIG_IGN)}
    with under_way(endless(tmp_path), tmp_path, "--backend", "local", **options) as (process, _):
        process.send_signal(signal.SIGHUP)
        goes_on(process, tmp_path)


@on_both_backends
@pytest.mark.parametrize("how", ["no reader", "closed"])
def test_a_run_needs_nobody_to_read_its_output(tmp_path, monkeypatch, backend, how):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    reading, writing = os.pipe()
    os.close(reading)
    options = {"stdout": writing, "stderr": writing}
    if how == "closed":
        options = {"preexec_fn": partial(os.closerange, 0, 3)}
    config = write_yaml(tmp_path / "x.yaml", experiment(2))
    dmsense("run", config, "--out", tmp_path / "out", "--backend", backend, **options)
    os.close(writing)
    assert dm.load(tmp_path / "out").status == "converged"


def test_a_bar_from_python_needs_no_reader_either(monkeypatch):
    reading, writing = os.pipe()
    os.close(reading)
    with io.FileIO(writing, "w") as raw, monkeypatch.context() as patch:
        patch.setattr("sys.stderr", io.TextIOWrapper(raw, write_through=True))
        assert dm.run(experiment(2), progress=True).status == "converged"


@pytest.mark.launches
@pytest.mark.slow
@pytest.mark.parametrize("then", ["fg", "kill"])
def test_ctrl_z_stops_the_ranks_too(tmp_path, then):
    with under_way(endless(tmp_path, timeout=1.5), tmp_path, process_group=0) as (process, ranks):
        process.send_signal(signal.SIGTSTP)
        wait_until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)
        time.sleep(0.2)
        rows = rows_in(tmp_path)
        time.sleep(2 if then == "fg" else 0.2)  # a suspension counts for no timeout
        assert {rank.status() for rank in ranks.values()} == {psutil.STATUS_STOPPED}
        assert rows_in(tmp_path) == rows
        if then == "fg":
            process.send_signal(signal.SIGCONT)
            goes_on(process, tmp_path)
        process.terminate() if then == "fg" else process.kill()
        finished(process, 4 if then == "fg" else None)


@pytest.mark.parametrize("place", ["file/below", "/proc/self"], ids=["no folder", "no right"])
@pytest.mark.parametrize(
    "words",
    [
        "run x.yaml --backend local --out {}",
        "sweep sweep.yaml --out {}",
        "init {}",
        f"split {CASES}/counts/clean.csv --agents 2 --out {{}}",
        "topology generate ring --agents 3 --out {}/g.yaml",
        "plot done --out {}/plot.png",
    ],
    ids=lambda words: words.split()[0],
)
def test_an_unwritable_output_has_status_2_from_every_command(command, tmp_path, words, place):
    (tmp_path / "file").touch()
    dm.run(write_yaml(tmp_path / "x.yaml", experiment(iterations=2)), out="done")
    write_yaml(tmp_path / "sweep.yaml", {"experiment": "x.yaml"})
    with pytest.raises(dm.DmsenseError, match="cannot write") as caught:
        command(*words.format(place).split())
    assert caught.value.exit_status == 2


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_full_standard_output_is_an_unwritable_output(monkeypatch, unbuffered):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    with io.FileIO("/dev/full", "w") as full:
        output = dmsense("topology", "generate", "ring", "--agents", 3, stdout=full, status=2)
    assert output.startswith("error: cannot write the standard output: No space")


def test_a_sweep_writes_lines_into_a_log_and_no_bar(tmp_path):
    write_yaml(tmp_path / "x.yaml", experiment(iterations=2))
    write_yaml(tmp_path / "s.yaml", {"experiment": "x.yaml", "grid": {"seed": [0, 1]}})
    output = dmsense("sweep", "s.yaml", cwd=tmp_path)
    assert "s: 1 of 2 runs\n" in output
    assert "\r" not in output
