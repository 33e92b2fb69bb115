"""The section `exclude` of a sweep file: the combinations that are left out."""

from collections.abc import Mapping, Sequence
from typing import Any

from dmsense_mpi.errors import InputError, located, suggestion

Labels = Mapping[str, Any]


def excluded(entries: Any, points: Sequence[Labels]) -> set[int]:
    """The places of the points that have all the labels of some entry."""
    if entries is None:
        return set()
    if not (isinstance(entries, list) and all(isinstance(e, dict) and e for e in entries)):
        raise InputError("exclude needs a list of entries, such as - {case: ring, seed: [0, 1]}")
    dropped: set[int] = set()
    for number, entry in enumerate(entries, 1):
        with located(f"exclude, entry {number}"):
            dropped |= set.intersection(*(_having(str(k), v, points) for k, v in entry.items()))
    if len(dropped) == len(points):
        raise InputError("exclude leaves no run")
    return dropped


def _having(key: str, wanted: Any, points: Sequence[Labels]) -> set[int]:
    """Every value must occur, or a misspelt one in a list would pass unseen."""
    if key not in points[0]:
        hint = suggestion(key, points[0]) if points[0] else "This sweep has neither."
        raise InputError(f"'{key}' is not `case` or a key of the grid. {hint}")
    swept = [point[key] for point in points]
    several = isinstance(wanted, list) and wanted and wanted not in swept  # a value may be a list
    values = wanted if several else [wanted]
    values = [*map(str, values)] if key == "case" else values
    for value in values:
        if value not in swept:
            hint = suggestion(str(value), dict.fromkeys(map(str, swept)))
            raise InputError(f"matches nothing, since no run has {key} = {value}. {hint}")
    return {place for place, value in enumerate(swept) if value in values}
