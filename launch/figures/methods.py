"""What each method pays in communication: `python launch/figures/methods.py RUNS PICTURE`.

RUNS holds the sweeps of methods.yaml and rivals.yaml. In each panel a rival has the step and the
mixing with which it reaches the error `GOAL` most cheaply.
"""

import sys
from pathlib import Path

import networkx as nx
from matplotlib.figure import Figure

from dmsense_mpi.network.files import as_graph
from dmsense_mpi.results.stored import Run
from dmsense_mpi.studies import panels
from dmsense_mpi.studies.comparison import Entry, Goal, compare, contestants
from dmsense_mpi.studies.runs import COLUMNS, find_runs

GOAL = 1e-5


def label(entry: Entry) -> str:
    if not entry.best.setting:
        return entry.method
    summary = entry.best.runs[0].summary
    gossip, rounds, step = map(summary.get, ("gossip", "rounds_per_mix", "step_size"))
    mixing = gossip if gossip == "relay" else f"{gossip}, K = {rounds}"
    return f"{entry.method}, tuned: step {step}, {mixing}"


def pooling(run: Run) -> float:
    """The bytes that bring every y and the upper triangle of every A to the most central agent."""
    graph, dimension = as_graph(run.topology()), run.summary["dimension"]
    hops = nx.floyd_warshall_numpy(graph, weight=None).mean(axis=1).min()
    return hops * run.summary["measurements"] * 8 * (dimension * (dimension + 1) / 2 + 1)


def main(folder: Path, picture: Path) -> None:
    runs = find_runs([folder / "methods", folder / "rivals"], {})
    figure = Figure((8.8, 4.8), layout="constrained")
    for axes, cost in zip(figure.subplots(1, 2), ("rounds", "bytes"), strict=True):
        entries = compare(contestants(runs), Goal(GOAL, cost=cost))
        curves = [panels.Curve(label(each), n, each.best.runs) for n, each in enumerate(entries)]
        panels.curves(axes, curves, COLUMNS[cost], "relative_error")
        if cost == "bytes":
            axes.axvline(pooling(runs[0]), color="black", linewidth=1, label="pooling the raw data")
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(loc="upper left", bbox_to_anchor=(0, -0.2), frameon=False, fontsize=9)
        for entry in entries:
            print(f"{label(entry)}: {entry.best.costs[cost]:,.0f} {cost} to {GOAL:g}")
    figure.savefig(picture, dpi=130)
    print(f"Wrote {picture}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:])) if len(sys.argv) == 3 else sys.exit(__doc__)
