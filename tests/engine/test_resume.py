"""Checkpoints and --resume. test_kills.py has runs that are killed in the middle of a search."""

import json
import shutil
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import yaml

import dmsense_mpi as dm
from benchmarks.faults import METHODS, outcome
from tests.engine import recorded
from tests.support import SAMPLES, dense_problem, experiment, write_sites


def run(out, iterations, settings=None, method="dgd2", **flags):
    document = experiment(method=method, iterations=iterations, tolerance=0)
    return dm.run(document | {"checkpoint": {"every": 5}}, settings, out=out, **flags)


def generations(out, agent=0):
    files = out.glob(f"checkpoints/agent{agent}-iteration*")
    return sorted(int(path.stem.partition("iteration")[2]) for path in files)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("method", METHODS)
def test_a_higher_limit_continues_a_run_bit_for_bit(tmp_path, method):
    settings = {"network.link_failure": 0.2, "log.every": 4, "data.synthetic.complex": True}
    run(tmp_path / "whole", 30, settings, method)
    run(tmp_path / "parts", 13, settings, method)
    run(tmp_path / "parts", 30, settings, method, resume=True)
    assert outcome(tmp_path / "parts") == outcome(tmp_path / "whole")


def test_old_generations_are_removed(tmp_path):
    run(tmp_path, 52)
    assert generations(tmp_path) == [45, 50, 52]


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[data.index(dm.load(path.parents[1]).factors[1].tobytes())] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    "damage",
    [
        Path.unlink,
        flip_a_byte,
        lambda path: path.write_bytes(path.read_bytes()[:300]),
        lambda path: shutil.copy(path.with_name("agent1-iteration15.npz"), path),
        lambda path: shutil.copy(path.with_name("agent0-iteration20.npz"), path),
    ],
    ids=["missing", "flipped", "truncated", "of another iteration", "of another agent"],
)
def test_a_damaged_generation_falls_back_to_the_one_before(tmp_path, damage):
    run(tmp_path / "whole", 30)
    run(tmp_path / "parts", 20)
    damage(tmp_path / "parts/checkpoints/agent1-iteration20.npz")
    before = dm.load(tmp_path / "parts").metrics["seconds"]
    after = run(tmp_path / "parts", 30, resume=True).metrics["seconds"]
    assert outcome(tmp_path / "parts") == outcome(tmp_path / "whole")
    assert (after[:21] == before).tolist() == [True] * 15 + [False] * 6


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"solver.rank": 3}, "solver.rank was 2 and is now 3"),
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"solver.method": "tracking"}, "solver.method was dgd2 and is now tracking"),
        ({"network.topology.generator": "path"}, "the topology changed"),
        ({"network.topology.agents": 4}, "the topology changed"),
        ({"solver.iterations": 5}, "the checkpoint is at iteration 10"),
    ],
)
def test_a_changed_run_is_refused_with_nothing_lost(tmp_path, settings, message):
    run(tmp_path, 10)
    before = contents(tmp_path)
    with pytest.raises(dm.InputError, match=message):
        run(tmp_path, 20, settings, resume=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("every", [1, 4])
@pytest.mark.parametrize(
    "damage",
    [
        lambda rows: [],
        lambda rows: rows[:1],
        lambda rows: rows[:-2],
        lambda rows: [*rows[:-2], rows[-2][:-9]],
        lambda rows: [*rows[:2], rows[2][:5] + "\0" * 9 + rows[2][14:], *rows[3:]],
    ],
    ids=["empty", "header", "one row short", "within a row", "a hole"],
)
def test_a_truncated_log_is_refused_with_nothing_lost(tmp_path, damage, every):
    run(tmp_path, 20, {"log.every": every})
    log = tmp_path / "metrics.csv"
    log.write_text("".join(damage(log.read_text().splitlines(keepends=True))))
    before = contents(tmp_path)
    with pytest.raises(dm.InputError, match=r"metrics\.csv: cannot resume: it is truncated"):
        run(tmp_path, 30, resume=True)
    assert contents(tmp_path) == before
    log.unlink()
    with pytest.warns(UserWarning, match="log begins at the checkpoint"):
        assert run(tmp_path, 30, resume=True).metrics["iteration"][0] == 20


def test_a_sparse_log_that_ends_before_the_checkpoint_is_whole(tmp_path):
    run(tmp_path, 20, {"log.every": 8})
    log = tmp_path / "metrics.csv"
    log.write_text(log.read_text().rpartition("\n20,")[0] + "\n20,4")  # as a kill leaves it
    assert run(tmp_path, 22, resume=True).metrics["iteration"].tolist() == [0, 8, 16, 20, 21, 22]


def test_changed_data_are_refused_and_moved_data_are_not(tmp_path):
    _, shares = dense_problem([30] * 3)

    def run_on(folder, iterations, **flags):
        folder.mkdir()
        write_sites(folder, shares)
        document = experiment(iterations=iterations) | {
            "data": {"files": f"{folder}/agent{{agent}}.npz"}
        }
        return dm.run(document, out=tmp_path / "out", **flags)

    run_on(tmp_path / "first", 5)
    assert run_on(tmp_path / "moved", 10, resume=True).summary["iterations"] == 10
    shares[2][0][7, 1, 1] += 1e-3
    with pytest.raises(dm.InputError, match="the data of agent 2 changed"):
        run_on(tmp_path / "edited", 15, resume=True)


def test_a_converged_run_stays_as_it_is(tmp_path):
    assert dm.run(experiment(), out=tmp_path).status == "converged"
    before = outcome(tmp_path)
    dm.run(experiment(), out=tmp_path, resume=True)
    assert outcome(tmp_path) == before


def test_results_without_a_checkpoint_are_not_replaced(tmp_path):
    run(tmp_path, 10, {"checkpoint.every": 0})
    with pytest.raises(dm.InputError, match="no checkpoint that is whole"):
        run(tmp_path, 20, resume=True)


def test_by_default_checkpoints_go_by_elapsed_time(tmp_path):
    dm.run(experiment(iterations=20), out=tmp_path / "short")
    dm.run(experiment(iterations=20), {"checkpoint.seconds": 1e-9}, out=tmp_path / "long")
    assert generations(tmp_path / "short") == [20]
    assert generations(tmp_path / "long")[-3:] == [18, 19, 20]


@pytest.mark.parametrize("method", METHODS)
def test_a_stored_run_of_format_1_loads_and_resumes(tmp_path, method):
    out = shutil.copytree(SAMPLES / "format1" / method, tmp_path / "out")
    stored = dm.load(out)
    assert stored.summary["format"] == 1
    assert stored.metrics["iteration"].tolist() == [0, 1, 2, 3]
    np.testing.assert_allclose(stored.estimate, stored.factors.mean(axis=0))

    resumed = dm.run(out / "config.yaml", {"solver.iterations": 2000}, out=out, resume=True)
    assert resumed.metrics["seconds"][2] == stored.metrics["seconds"][2]
    assert resumed.status == "converged"
    assert resumed.summary["relative_error"] < 1e-7


def test_a_stored_run_of_auto_resumes_from_its_original_file_with_the_gossip_it_had(tmp_path):
    out = shutil.copytree(SAMPLES / "format1" / "auto", tmp_path / "out")
    document = yaml.safe_load((out / "config.yaml").read_text())
    document["solver"]["iterations"] = 12
    expected = dm.run(document)
    del document["network"]["gossip"]
    resumed = dm.run(document, out=out, resume=True)
    assert resumed.summary["gossip"] == "chebyshev"
    assert resumed.summary["bytes_sent"] == expected.summary["bytes_sent"]
    assert resumed.factors == pytest.approx(expected.factors, abs=1e-12)


def test_a_newer_format_is_refused(tmp_path):
    run(tmp_path, 5)
    path = tmp_path / "checkpoints/agent0-iteration5.npz"
    arrays = dict(np.load(path))
    arrays["facts"] = json.dumps(json.loads(arrays["facts"].item()) | {"format": 99})
    np.savez(path, **arrays)
    with pytest.raises(dm.InputError, match="newer version"):
        run(tmp_path, 10, resume=True)
    (tmp_path / "summary.json").write_text('{"format": 99}')
    with pytest.raises(dm.InputError, match="newer version"):
        dm.load(tmp_path)


@pytest.mark.parametrize("flags", [{}, {"resume": True}, {"overwrite": True}], ids=str)
@pytest.mark.parametrize("name", ["config.yaml", "coordinates.csv", "metrics.csv"])
def test_files_that_no_run_wrote_are_never_replaced(tmp_path, name, flags):
    (tmp_path / name).write_text("mine")
    with pytest.raises(dm.InputError, match=f"holds a {name} that no run wrote"):
        run(tmp_path, 5, **flags)
    assert contents(tmp_path) == {tmp_path / name: b"mine"}


def test_one_agents_lost_checkpoints_do_not_cost_the_others_theirs(tmp_path):
    run(tmp_path, 20)
    for path in [tmp_path / "summary.json", *tmp_path.glob("checkpoints/agent2-*")]:
        path.unlink()
    before = contents(tmp_path)
    with pytest.raises(dm.InputError, match="those of agent 2 are missing"):
        run(tmp_path, 30, resume=True)
    assert contents(tmp_path) == before


def test_a_run_that_died_in_its_first_checkpoint_starts_anew(tmp_path):
    run(tmp_path / "whole", 10)
    run(tmp_path / "parts", 5)
    for name in ("summary.json", "checkpoints/agent2-iteration5.npz"):
        (tmp_path / "parts" / name).unlink()
    run(tmp_path / "parts", 10, resume=True)
    assert outcome(tmp_path / "parts") == outcome(tmp_path / "whole")


def test_a_stored_run_of_mixed_operators_resumes_and_is_called_mixed(tmp_path):
    """Its checkpoints call the operator `dense`."""
    out = shutil.copytree(SAMPLES / "format1" / "mixed", tmp_path / "out")
    point, (i, j) = np.array([1.0, 2.0, -1.0]), np.triu_indices(3)
    vectors = np.eye(3)[i] + 2 * np.eye(3)[j]
    data = [
        dm.measurements("entries", i=i, j=j, y=point[i] * point[j]),
        dm.measurements("rank_one", a=vectors, y=(vectors @ point) ** 2),
    ]
    result = dm.solve(data, nx.path_graph(2), 1, method="auto", out=out, resume=True)
    assert (result.status, result.summary["operator"]) == ("converged", "mixed")
    assert result.metrics["seconds"][2] == dm.load(SAMPLES / "format1/mixed").metrics["seconds"][2]
    np.testing.assert_allclose(result.matrix(), np.outer(point, point), atol=1e-8)
    with pytest.raises(dm.InputError, match="the data of agent 0 changed"):
        dm.solve(data[::-1], nx.path_graph(2), 1, method="auto", out=out, resume=True)


@pytest.mark.parametrize(
    "name", ["auto-rank-auto-gossip", "ridge-auto-rank-auto", "exact-tracking", "map-anchored"]
)
def test_a_search_that_met_its_limit_goes_on_bit_for_bit_under_a_higher_one(tmp_path, name):
    document = recorded.answers()[name]["experiment"]
    end = recorded.run(document, out=tmp_path / "whole").summary["iterations"]
    for limit in 0, 7, end // 2, end - 1, None, None:
        settings = {} if limit is None else {"solver.iterations": limit}
        result = recorded.run(document, settings, out=tmp_path / "parts", resume=True)
        assert result.status == ("converged" if limit is None else "iteration_limit")
    assert outcome(tmp_path / "parts") == outcome(tmp_path / "whole")
