"""The example field as a user meets it: in its files, and in a plot."""

import re
import shutil

import numpy as np
import pytest

import dmsense_mpi as dm
from tests.support import ROOT, dmsense, read_csv

FIELD = ROOT / "launch" / "field"


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    out = tmp_path_factory.mktemp("field") / "out"
    return out, dmsense(
        "run", ROOT / "launch" / "localization.yaml", "--backend", "local", "--out", out
    )


def test_each_agent_writes_its_residuals_and_the_map_is_near_the_truth(ran):
    out, printed = ran
    assert re.search(r"RMS residual +1\.\d+\n(.*\n)+ +loose nodes +none", printed)
    found, truth = dm.load(out), read_csv(FIELD / "truth.csv")
    assert (found.status, found.summary["warnings"]) == ("converged", [])
    rows = [found.names.index(name) for name in truth["name"]]
    errors = found.coordinates[rows] - np.column_stack([truth["x"], truth["y"]])
    assert np.linalg.norm(errors, axis=1).mean() < 0.3
    for agent in range(4):
        given = read_csv(FIELD / f"ranges{agent}.csv")
        written = read_csv(out / "residuals" / f"agent{agent}.csv")
        assert all((written[column] == given[column]).all() for column in given.dtype.names)


def test_the_plot_has_the_anchors_and_the_worst_range(ran, plotted):
    out, _ = ran
    (axes,), found = plotted(out, "--y", "map").axes, dm.load(out)
    (anchors,) = (line for line in axes.lines if line.get_label() == "anchor")
    given = read_csv(FIELD / "anchors.csv")
    assert (anchors.get_xydata() == np.column_stack([given["x"], given["y"]])).all()
    tables = map(read_csv, out.glob("residuals/*.csv"))
    _, *ends = max(row for t in tables for row in zip(t["residual"], t["i"], t["j"], strict=True))
    worst = found.coordinates[[found.names.index(end) for end in ends]]
    assert (axes.collections[0].get_segments()[0] == worst).all()


def test_the_map_is_drawn_when_residuals_lie_on_other_hosts(ran, command, tmp_path):
    shutil.copytree(ran[0], tmp_path / "out")
    for lost, words in (range(2), "of 2 of the 4 agents"), (range(2, 4), "150 nodes: converged"):
        for agent in lost:
            (tmp_path / f"out/residuals/agent{agent}.csv").unlink()
        command("plot", "out", "--out", "map.svg")
        assert words in (tmp_path / "map.svg").read_text()
    with pytest.raises(dm.InputError, match="copy those here"):
        command("plot", "out", "--y", "residuals")
