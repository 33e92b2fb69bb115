"""Which column of a file holds what: by `data.columns`, or by the usual words of a job."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from dmsense_mpi.errors import InputError, refuse_first, suggestion

# For names that go together, such as i and j, the words that may stand for them.
Synonyms = Mapping[tuple[str, ...], Sequence[tuple[str, ...]]]
Columns = Mapping[str, str | int | None]  # by our name: a file's own, a position, or none at all

POINT: Synonyms = {("name",): [("id",), ("node",)]}
_UNIT = re.compile(r"\s*[(\[](?!.*(2|²|squ)).*[)\]]$")  # a squared length is no length


def plain(name: str) -> str:
    """A name without its letter case, unit or plural. `value` is another word for `y`."""
    word = _UNIT.sub("", name.strip().lower())
    word = word.removesuffix("s") if len(word) > 3 else word
    return "y" if word == "value" else word


def unit_of(name: str) -> str:
    """The unit in a name such as `distance (cm)`, if it has one."""
    found = _UNIT.search(name.strip())
    return found[0].strip(" ([])") if found else ""


def word_of(name: str) -> str:
    """The same for userId, user_id and Users."""
    word = re.sub(r"[\s_.-]", "", plain(name))
    return word.removesuffix("id") or word


@dataclass(frozen=True)
class Headings:
    """How a file's own names become ours."""

    usual: Sequence[Synonyms] = ()
    given: Columns = field(default_factory=dict)

    @property
    def positions(self) -> dict[int, str]:
        return {place: name for name, place in self.given.items() if isinstance(place, int)}

    @property
    def words(self) -> list[str]:
        """The names that `given` asks of a file."""
        return [word for word in self.given.values() if isinstance(word, str)]

    def require_sound(self, known: Collection[str]) -> None:
        for name in self.given:
            if plain(name) not in map(plain, known):
                raise InputError(f"data.columns: unknown name '{name}'. {suggestion(name, known)}")
        used = [each for each in self.given.values() if each is not None]
        refuse_first(
            (self.positions and self.words, "data.columns mixes names and positions. Use one."),
            (len({*used}) < len(used), "data.columns gives one column for two things."),
        )

    def concern(self, name: str) -> bool:
        """Whether an array of this name may be renamed, and so has to be read."""
        options = (option for each in self.usual for options in each.values() for option in options)
        usual = any(word_of(name) in option for option in options)
        return usual or bool(self.positions) or plain(name) in map(plain, self.words)

    def as_given(self, cells: Sequence[str]) -> list[str] | None:
        """The cells under the names of `given`. None unless each that it asks for is there once."""
        places = self.positions
        for name, word in self.given.items():
            if isinstance(word, str):
                found = [place for place, cell in enumerate(cells) if cell == word]
                found = found or [n for n, cell in enumerate(cells) if plain(cell) == plain(word)]
                if len(found) != 1:
                    return None
                places[found[0]] = name
        if max(places, default=-1) >= len(cells):
            return None
        taken = {*map(plain, self.given)}
        return _named([f"unused {c}" if plain(c) in taken else c for c in cells], places)

    def as_usual(self, cells: list[str]) -> list[str]:
        """The cells with our names for any usual words, where only one reading fits."""
        written = cells
        for names, options in (pair for each in self.usual for pair in each.items()):
            words = [*map(word_of, cells)]
            fitting = [each for each in options if all(words.count(word) == 1 for word in each)]
            ours = [cell for cell in cells if plain(cell) in map(plain, names)]
            if len(fitting) != 1 or {*map(plain, names)} <= {*map(plain, self.given)}:
                continue
            places = dict(zip(map(words.index, fitting[0]), names, strict=True))
            if len(ours) < len(names):
                cells = _named([f"unused {c}" if c in ours else c for c in cells], places)
            elif cells != written:  # a header in other words may use ours for something else
                raise InputError(
                    f"both '{cells[min(places)]}' and '{ours[0]}' could be {names[0]}. Name the "
                    "right one in data.columns."
                )
        return cells


def _named(cells: list[str], places: Mapping[int, str]) -> list[str]:
    """A column keeps its unit."""
    for place, name in places.items():
        cells[place] = f"{name} ({unit})" if (unit := unit_of(cells[place])) else name
    return cells
