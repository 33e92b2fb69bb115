"""Users' text in a figure. To matplotlib, $…$ is a formula, and a leading _ hides a label."""

from collections.abc import Iterator

from matplotlib.artist import Artist
from matplotlib.axes import Axes

_GUARD = " "


def literal(text: str) -> str:
    """What matplotlib draws as this very text."""
    return text.replace("$", r"\$")


def in_legend(text: str) -> str | None:
    """The label of a curve that is to stand in the legend, unless it has no text."""
    return _GUARD + text if text.startswith(("_", _GUARD)) else text or None


def legend_entries(axes: Axes) -> Iterator[tuple[str, Artist]]:
    """Each label as it was given, and its curve."""
    for handle, label in zip(*axes.get_legend_handles_labels(), strict=True):
        yield label.removeprefix(_GUARD), handle
