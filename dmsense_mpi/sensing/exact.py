"""Which of an agent's measurements the fit must meet."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from dmsense_mpi.arrays import Array

ELSEWHERE = "it holds marks, but another agent's has other values"


@dataclass(frozen=True, eq=False)
class Exact:
    """One agent's marks. A column `exact` with other values, at any agent, marks nothing."""

    marked: Array  # (n,), bool
    places: Array  # (n,): where each measurement stands in the file or the arrays
    row_name: Callable[[int], str] | None  # that of a text file
    sound: bool = True  # whether all its values are 0 or 1
    doubt: str = ""  # why it is ignored, if it seems to be meant as marks

    def select(self, indices: Array) -> "Exact":
        return replace(self, marked=self.marked[indices], places=self.places[indices])

    def ignored(self) -> "Exact":
        """Once any agent's column has proved not to be marks."""
        elsewhere = ELSEWHERE * bool(self.marked.any())
        return replace(self, marked=self.places < 0, doubt=self.doubt or elsewhere)

    def where(self, index: int) -> str:
        place = int(self.places[index])
        return self.row_name(place) if self.row_name else f"measurement {place} (counting from 0)"
