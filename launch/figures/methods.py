"""What each method pays in communication: `python launch/figures/methods.py RUNS PICTURE`.

RUNS holds the sweeps of methods.yaml and rivals.yaml. In each panel a rival has the step and the
mixing with which it reaches the error `GOAL` most cheaply.
"""

import sys
from dataclasses import replace
from pathlib import Path

import networkx as nx
import numpy as np
from matplotlib.figure import Figure

from dmsense_mpi.network.files import as_graph
from dmsense_mpi.studies import panels
from dmsense_mpi.studies.runs import Run, find_runs

GOAL = 1e-5


def cost(run: Run, measure: str) -> float:
    """Up to the first error below the goal."""
    return min(run.column(measure)[run.column("relative_error") < GOAL], default=np.inf)


def best(runs: list[Run], method: str, measure: str) -> Run:
    run = min((r for r in runs if r.summary["method"] == method), key=lambda r: cost(r, measure))
    gossip, rounds, step = map(run.summary.get, ("gossip", "rounds_per_mix", "step_size"))
    mixing = gossip if gossip == "relay" else f"{gossip}, K = {rounds}"
    return replace(run, labels={"case": f"{method}, tuned: step {step}, {mixing}"})


def pooling(run: Run) -> float:
    """The bytes that bring every y and the upper triangle of every A to the most central agent."""
    graph, dimension = as_graph(run.topology()), run.summary["dimension"]
    hops = nx.floyd_warshall_numpy(graph, weight=None).mean(axis=1).min()
    return hops * run.summary["measurements"] * 8 * (dimension * (dimension + 1) / 2 + 1)


def main(folder: Path, picture: Path) -> None:
    untuned, rivals = (find_runs([folder / name], {}) for name in ("methods", "rivals"))
    untuned = [replace(run, labels={"case": run.labels["case"]}) for run in untuned]
    figure = Figure((8.8, 4.8), layout="constrained")
    for axes, measure in zip(figure.subplots(1, 2), ("gossip_rounds", "bytes_sent"), strict=True):
        runs = [*untuned, *(best(rivals, method, measure) for method in ("dgd2", "tracking"))]
        panels.curves(axes, runs, measure, "relative_error")
        if measure == "bytes_sent":
            axes.axvline(pooling(runs[0]), color="black", linewidth=1, label="pooling the raw data")
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(loc="upper left", bbox_to_anchor=(0, -0.2), frameon=False, fontsize=9)
        for run in runs:
            print(f"{run.labels['case']}: {cost(run, measure):,.0f} {measure} to {GOAL:g}")
    figure.savefig(picture, dpi=130)
    print(f"Wrote {picture}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:])) if len(sys.argv) == 3 else sys.exit(__doc__)
