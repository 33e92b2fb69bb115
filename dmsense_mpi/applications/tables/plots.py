"""The panels of a joint PCA: the explained variance, and the loadings."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from dmsense_mpi.errors import InputError
from dmsense_mpi.formats.writing import literal
from dmsense_mpi.results import result
from dmsense_mpi.results.stored import Panel, Run

_MOST_FEATURES, _MOST_COMPONENTS, _MOST_LETTERS = 30, 10, 28


def default_panels(run: Run, usual: list[str]) -> list[str] | None:
    return ["components"] if "explained_variance_ratio" in run.summary else None


def _shares(run: Run) -> list[float]:
    if "explained_variance_ratio" not in run.summary:
        raise InputError(f"{run.folder} has no principal components: they need operator: table")
    return run.summary["explained_variance_ratio"]


def _explained(axes: Axes, run: Run) -> None:
    shares = _shares(run)
    numbers = np.arange(1, len(shares) + 1)
    axes.bar(numbers, shares, label="each")
    axes.plot(numbers, np.cumsum(shares), "o-", color="C1", markersize=4, label="together")
    axes.set(xlabel="component", ylabel="share of the standardized variance", ylim=(0, 1.02))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_title("Explained variance")
    axes.grid(alpha=0.25, axis="y")


def _loadings(axes: Axes, run: Run) -> None:
    """Of many features, those that load most."""
    count = min(len(_shares(run)), _MOST_COMPONENTS)
    table = result.read_answer(run.folder / result.COMPONENTS)
    loadings = np.column_stack([table[f"pc{n + 1}"] for n in range(count)])
    rows = np.sort(np.argsort(-np.abs(loadings).max(axis=1), kind="stable")[:_MOST_FEATURES])
    limit = np.abs(loadings).max() or 1
    image = axes.imshow(loadings[rows], cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto")
    axes.figure.colorbar(image, ax=axes, shrink=0.85)
    names = [
        n if len(n) <= _MOST_LETTERS else f"{n[: _MOST_LETTERS - 1]}…" for n in table["name"][rows]
    ]
    axes.set_yticks(range(len(rows)), [*map(literal, names)], fontsize=8)
    axes.set_xticks(range(count), [str(n + 1) for n in range(count)])
    some = f" of {len(rows)} of the {len(loadings):,} features" * (len(rows) < len(loadings))
    axes.set(xlabel="component", title=f"Loadings{some}")
    axes.spines[:].set_visible(True)


_EXPLAINED, _LOADINGS = Panel(_explained), Panel(_loadings, (4.8, 4.4))
PANELS = {
    "components": [_EXPLAINED, _LOADINGS],
    "explained_variance": [_EXPLAINED],
    "loadings": [_LOADINGS],
}
