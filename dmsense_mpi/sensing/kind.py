"""The names of the arrays, or columns, that each operator reads."""

import re
from collections.abc import Iterable
from typing import NamedTuple


class Layout(NamedTuple):
    """One way to give an operator's measurements. Any of them may add `weight`."""

    operator: str
    names: tuple[str, ...]  # the last holds the measured values

    def fits(self, names: Iterable[str]) -> bool:
        """Whether these names, however they are spelled, include all that are needed."""
        return set(map(plain, self.names)) <= set(map(plain, names))


DENSE = Layout("dense", ("A", "y"))
RANK_ONE = Layout("rank_one", ("a", "y"))
ENTRIES = Layout("entries", ("i", "j", "value"))
DISTANCES = Layout("distances", ("i", "j", "distance"))
COUNTS = Layout("pauli", ("setting", "outcome", "count"))
EXPECTATIONS = Layout("pauli", ("pauli", "value"))
LAYOUTS = (DENSE, RANK_ONE, ENTRIES, DISTANCES, COUNTS, EXPECTATIONS)
NAMES = sorted({"weight", *(name for layout in LAYOUTS for name in layout.names)})
TEXT_NAMES = ("setting", "outcome", "pauli")
WHOLE_NAMES = ("i", "j", "count")

_UNIT = re.compile(r"\s*[(\[](?!.*(2|²|squ)).*[)\]]$")  # a squared distance is no distance


def plain(name: str) -> str:
    """A name without its letter case, unit or plural. `value` is another word for `y`."""
    word = _UNIT.sub("", name.strip().lower())
    word = word.removesuffix("s") if len(word) > 3 else word
    return "y" if word == "value" else word


def unit_of(name: str) -> str:
    """The unit in a name such as `distance (cm)`, if it has one."""
    found = _UNIT.search(name.strip())
    return found[0].strip(" ([])") if found else ""


def is_known(name: str) -> bool:
    """Whether some operator reads an array of this name."""
    return plain(name) in map(plain, NAMES)
