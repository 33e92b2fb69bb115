"""The panels of a quantum state: the real and the imaginary part of its density matrix."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from dmsense_mpi.arrays import adjoint, inner
from dmsense_mpi.bootstrap.bars import quoted
from dmsense_mpi.errors import InputError
from dmsense_mpi.results import result
from dmsense_mpi.results.stored import Panel, Run

_MOST_ROWS = 64  # of a larger state, those with the largest populations are drawn
_MOST_LABELS = 16


def default_panels(run: Run, usual: list[str]) -> list[str] | None:
    """Those of a lone run, if it has a state."""
    return ["state", *usual] if run.has(result.STATE) else None


def _draw(axes: Axes, run: Run, imaginary: bool) -> None:
    """Both parts have one scale of colours."""
    if not run.has(result.STATE):
        raise InputError(f"{run.folder} has no quantum state: {result.STATE} is not there")
    state = result.read_array(run.folder / result.STATE)
    populations = inner(state[:, None], state[:, None])
    rows = np.sort(np.argsort(-populations, kind="stable")[:_MOST_ROWS])
    matrix, limit = state[rows] @ adjoint(state[rows]), populations.max()
    part = matrix.imag if imaginary else matrix.real
    image = axes.imshow(part, cmap="RdBu_r", vmin=-limit, vmax=limit, interpolation="nearest")
    axes.figure.colorbar(image, ax=axes, shrink=0.85)

    qubits, ticks = len(state).bit_length() - 1, range(0, len(rows), -(-len(rows) // _MOST_LABELS))
    labels = [format(rows[t], f"0{qubits}b" if len(state) == 2**qubits else "d") for t in ticks]
    axes.set_xticks(ticks, labels, rotation=90 * (qubits > 2), fontsize=8)
    axes.set_yticks(ticks, labels, fontsize=8)
    axes.spines[:].set_visible(True)
    title, name = (r"Im $\rho$", "purity") if imaginary else (r"Re $\rho$", "fidelity")
    figure = f"{name} {quoted(run.summary, name, '.4f')}" if name in run.summary else ""
    axes.set_title(f"{title}\n{figure}", fontsize=9)
    if len(rows) < len(state):
        axes.set_xlabel(f"the {len(rows)} most populated of {len(state):,} rows")


_REAL, _IMAGINARY = (Panel(partial(_draw, imaginary=each)) for each in (False, True))
PANELS = {"state": [_REAL, _IMAGINARY], "state_real": [_REAL], "state_imaginary": [_IMAGINARY]}
