"""Pictures of the example applications: `python launch/figures/applications.py FOLDER`."""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import dmsense_mpi
from dmsense_mpi import Result
from dmsense_mpi.arrays import Array
from dmsense_mpi.engine.setup import own_shares
from dmsense_mpi.experiment.plan import Plan
from dmsense_mpi.experiment.planning import plan_file

EXAMPLES = Path(__file__).parents[1]
CORNER = 40  # rows and columns of a large matrix that are shown


def completion(row: Sequence[Axes], plan: Plan, result: Result) -> None:
    known = np.full((len(plan.truth),) * 2, np.nan)
    for share in own_shares(plan, range(plan.topology.agents)):
        i, j = share.operator.pairs.T
        known[i, j] = known[j, i] = share.y
    matrices = {"all agents' entries": known, "completed": result.matrix()}
    show_matrices(row, {title: matrix[:CORNER, :CORNER] for title, matrix in matrices.items()})


def sketching(row: Sequence[Axes], plan: Plan, result: Result) -> None:
    (axes, lengths, _), (true_axes, true_lengths, _) = (
        np.linalg.svd(factor, full_matrices=False) for factor in (result.estimate, plan.truth)
    )
    for values, style, label in (true_lengths, "o", "true"), (lengths, ".", "estimated"):
        row[0].semilogy(range(1, len(values) + 1), values**2, style, mfc="none", label=label)
    row[0].legend(frameon=False)
    row[0].set_title(f"eigenvalues: effective rank {result.summary['effective_rank']}")
    weakest = len(true_lengths) - 1
    true_axis, axis = true_axes[:, weakest], axes[:, weakest]
    row[1].plot(true_axis, np.sign(axis @ true_axis) * axis, ".", color="C1")
    row[1].set(title="entries of the weakest component", xlabel="true", ylabel="estimated")


def show_matrices(row: Sequence[Axes], matrices: dict[str, Array]) -> None:
    """Matrices by their titles, on one colour scale. What is unknown is grey."""
    limit = np.nanmax(np.abs(list(matrices.values())))
    for axes, (title, matrix) in zip(row, matrices.items(), strict=True):
        image = axes.imshow(matrix, cmap="RdBu_r", vmin=-limit, vmax=limit)
        axes.set(title=title, facecolor="darkgrey", xticks=[], yticks=[])
    row[0].figure.colorbar(image, ax=row, shrink=0.9)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for draw in completion, sketching:
        example, picture = EXAMPLES / f"{draw.__name__}.yaml", folder / f"{draw.__name__}.png"
        figure = Figure((7.6, 3.3), layout="constrained")
        draw(list(figure.subplots(1, 2)), plan_file(example, {}), dmsense_mpi.run(example))
        figure.savefig(picture, dpi=100)
        print(f"Wrote {picture}")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__))
