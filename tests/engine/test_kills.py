"""A run that is killed again and again ends bit for bit as one that is left alone."""

import json
import multiprocessing
import random
import signal
import sys

import numpy as np
import pytest

import dmsense_mpi as dm
from tests import killing, tabular
from tests.engine import recorded
from tests.killing import CHECKPOINTS, LOG, Moment
from tests.support import TIMEOUT, dense_problem, dmsense, write_yaml

RUNS = recorded.answers()
STRATEGIES = {
    "trials": "auto-rank-too-low",
    "rank-auto": "auto-rank-auto-noisy",
    "ridge-path": "ridge-auto",
    "multipliers": "exact",
    "unfolding": "map-outliers",
    "bootstrap": "bootstrap-floor",
    "gossip": "auto-noisy-failing-links",
}
IN_PROCESS = STRATEGIES | {
    "ridge-path-tracking": "ridge-auto-tracking",
    "multipliers-tracking": "exact-tracking",
    "unfolding-wrong-anchor": "map-wrong-anchor",
    "uneven-rows": "auto-uneven-rows",
    "loud-site": "auto-loud-site",
    "rank-auto-gossip": "auto-rank-auto-gossip",
    "coarse": "auto-coarse",
    "bootstrap-counts": "bootstrap-counts",
    "bootstrap-gossip": "bootstrap-sketches",
    "bootstrap-map": "bootstrap-map",
}
PAIR = {"generator": "path", "agents": 2}
CLOCKS = "seconds", "seconds_by_process"


def timeless(mapping):
    return {
        key: timeless(value) if isinstance(value, dict) else value
        for key, value in mapping.items()
        if key not in CLOCKS
    }


def tables_in(folder):
    paths = [*folder.glob("*.npy"), *folder.rglob("*.csv")]
    return {str(path.relative_to(folder)) for path in paths}


def assert_identical(folder, reference):
    """In all that the two folders say, but for the times."""
    result, expected = dm.load(folder), dm.load(reference)
    assert timeless(result.summary) == timeless(expected.summary)
    np.testing.assert_equal(timeless(result.metrics), timeless(expected.metrics))
    for name in tables_in(reference) - {LOG}:
        assert (folder / name).read_bytes() == (reference / name).read_bytes(), name


def moments(result, rng, each):
    """In the order of the run, so many of each sort. A checkpoint is then whole, or under way."""
    last = result.summary["iterations"]
    gradients = np.diff(result.metrics["gradient_evaluations"])
    ends = [int(n) + 1 for n in np.flatnonzero(gradients > 1) if 1 < n < last - 2]  # of descents
    within = sorted({*range(2, last - 1)} - {*ends})
    ends = rng.sample(ends, min(len(ends), each + 1))
    whole = ends[:each] + [end - 1 for end in ends[1:each]] + rng.sample(within, each)
    torn = ends[each:] + rng.sample(within, each - 1)
    found = {n: Moment(n, n, CHECKPOINTS, rng.randrange(7)) for n in torn}
    found |= {n: Moment(n, n, LOG, 0) for n in whole if n not in found}
    ordered = [found[n] for n in sorted(found)]
    if result.resamples is not None:  # the bootstrap comes after the log's last iteration
        ordered += [Moment(last, last, LOG, 0), Moment(2, last, LOG, rng.randrange(1, 3))]
        ordered += [Moment(2, last, CHECKPOINTS, rng.randrange(7))]
    return ordered


def seconds_logged(out):
    """As text. A row that keeps its seconds has not been computed again."""
    header, *rows = (line.split(",") for line in (out / LOG).read_text().splitlines())
    return [row[header.index("seconds")] for row in rows]


def killed_in_process(experiment, out, moment):
    def live():
        killing.die_at(moment, out)
        recorded.run(experiment, {"checkpoint.every": moment.every}, out=out, resume=True)

    process = multiprocessing.get_context("fork").Process(target=live)
    process.start()
    process.join(TIMEOUT)
    status = process.exitcode
    process.kill()
    assert status == -signal.SIGKILL, moment


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("strategy", IN_PROCESS)
@pytest.mark.slow
def test_a_run_in_one_process_resumes_bit_for_bit(tmp_path, strategy):
    experiment, out = RUNS[IN_PROCESS[strategy]]["experiment"], tmp_path / "killed"
    if strategy == "bootstrap-gossip":
        experiment = experiment | {"network": experiment["network"] | {"gossip": "chebyshev"}}
    assert_survives_kills(experiment, out, tmp_path, strategy)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("strategy", ["scale", "space", "common-part", "units", "least-rank"])
@pytest.mark.slow
def test_so_does_one_that_chooses_a_scale_or_a_space_or_has_other_steps(tmp_path, strategy):
    experiment = in_files(tmp_path, strategy) | {"network": {"topology": PAIR}}
    assert_survives_kills(experiment, tmp_path / "killed", tmp_path, strategy)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("kind", ["shared-rows", "given-ridge", "samples"])
@pytest.mark.slow
def test_so_does_a_table_whose_rows_stay_at_their_sites(tmp_path, kind):
    assert_survives_kills(table_in_files(tmp_path, kind), tmp_path / "killed", tmp_path, kind)


def table_in_files(folder, kind):
    cells, sheets = tabular.Ratings.drawn().seen, tabular.frames(tabular.patients()[1], 2)
    cells.value[::50] += 20 * (kind == "shared-rows")
    for agent, own in enumerate(tabular.in_turn(cells, 2)):
        tabular.write_cells(path := folder / f"agent{agent}.csv", own)
        if kind == "samples":
            path.write_text(tabular.as_csv(sheets[agent]))
    data = {"operator": "table" if kind == "samples" else "entries", "shape": "auto"}
    data["files"] = str(folder / "agent{agent}.csv")
    solver = {"ridge": 1, "rank": 2} if kind == "given-ridge" else {}
    return {"data": data, "network": {"topology": PAIR}, "solver": solver}


def in_files(folder, strategy):
    if strategy == "scale":
        given = RUNS["auto-soft_l1"]["experiment"]
        return given | {"solver": given["solver"] | {"loss_scale": "auto"}}
    if strategy == "space":
        return {"data": {"operator": "distances", "files": "data/hall{agent}.csv"}}
    truth, shares = dense_problem([30] * 2)
    for agent, (matrices, _) in enumerate(shares):
        if strategy == "common-part":
            arrays = {"A": matrices + 1e6, "y": np.tensordot(matrices + 1e6, truth @ truth.T)}
        else:
            factor = np.random.default_rng(0).normal(size=(12, 2))
            factor *= np.geomspace(1, 1e5 if strategy == "units" else 1, 12)[:, None]
            i, j = np.array(np.triu_indices(12, strategy != "units"))[:, agent::2]
            arrays = {"i": i, "j": j, "y": np.vecdot(factor[i], factor[j])}
        np.savez(folder / f"agent{agent}.npz", **arrays)
    operator = "dense" if strategy == "common-part" else "entries"
    data = {"operator": operator, "files": str(folder / "agent{agent}.npz")}
    return {"data": data, "solver": {"rank": 3}}


def assert_survives_kills(experiment, out, tmp_path, strategy):
    whole, kept = recorded.run(experiment, out=tmp_path / "whole"), []
    early = [Moment(1000, None, LOG, 1), Moment(1, None, CHECKPOINTS, 1)]
    for moment in early + moments(whole, random.Random(strategy), each=2):
        killed_in_process(experiment, out, moment)
        assert not kept or seconds_logged(out)[: len(kept)] == kept
        if moment.place == LOG and moment.rows:
            kept = seconds_logged(out)[: moment.rows]
    recorded.run(experiment, out=out, resume=True)
    assert_identical(out, tmp_path / "whole")
    assert seconds_logged(out)[: len(kept)] == kept != []


@pytest.mark.slow
@pytest.mark.launches
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_run_on_ranks_gives_the_recorded_answer_and_resumes_bit_for_bit(tmp_path, strategy):
    (tmp_path / "data").symlink_to(recorded.SAMPLES / "data")
    experiment = RUNS[STRATEGIES[strategy]]["experiment"]
    config = write_yaml(tmp_path / "run.yaml", experiment)
    ranks = experiment["network"]["topology"]["agents"]
    dmsense("run", config, "--out", tmp_path / "whole", ranks=ranks)
    recorded.assert_repeats(RUNS[STRATEGIES[strategy]], dm.load(tmp_path / "whole"))
    recorded.run(experiment, out=tmp_path / "local")
    assert tables_in(tmp_path / "whole") == tables_in(tmp_path / "local")
    assert_survives_kills_on_ranks(config, ranks, tmp_path, strategy)


@pytest.mark.slow
@pytest.mark.launches
def test_so_does_a_table_with_shared_rows_and_outliers(tmp_path):
    config = write_yaml(tmp_path / "run.yaml", table_in_files(tmp_path, "shared-rows"))
    dmsense("run", config, "--out", tmp_path / "whole", ranks=2)
    assert_survives_kills_on_ranks(config, 2, tmp_path, "table")


def assert_survives_kills_on_ranks(config, ranks, tmp_path, strategy):
    out, rng = tmp_path / "killed", random.Random(strategy)
    chosen, kept = moments(dm.load(tmp_path / "whole"), rng, each=1)[-3:], []
    for moment in [Moment(1, None, CHECKPOINTS, 1)] * (strategy == "trials") + chosen:
        # Rank 0 writes the log, and knows that its checkpoint is behind the log's rows.
        own = moment._replace(rows=None, changes=moment.changes % 3)
        death = (0, moment) if moment.place == LOG else (ranks - 1, own)
        flags = "--out", out, "--resume", "--set", f"checkpoint.every={moment.every}"
        program = [sys.executable, killing.__file__, json.dumps(death)]
        dmsense("run", config, *flags, ranks=ranks, program=program, status=None)
        assert not (out / "summary.json").exists(), moment
        kept = kept or (seconds_logged(out)[:1] if moment.place == LOG else [])
    dmsense("run", config, "--out", out, "--resume", ranks=ranks)
    assert_identical(out, tmp_path / "whole")
    assert seconds_logged(out)[:1] == kept
