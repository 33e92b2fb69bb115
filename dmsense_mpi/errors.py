"""The failures that users can act on. Each message names the place, the cause and the remedy."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


class DmsenseError(Exception):
    """A failure whose message says all there is to say, so that it needs no traceback."""

    exit_status = 1


class InputError(DmsenseError, ValueError):
    """The experiment, the topology, the data or the launch is at fault."""

    exit_status = 2


def suggestion(word: str, known: Iterable[str]) -> str:
    """The sentence that follows "unknown `word`": the nearest known word, or all of them."""
    choices = list(known)
    nearest = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Known: {', '.join(choices)}."


def refuse_first(*faults: tuple[object, str]) -> None:
    """Raise the message of the first fault that is present."""
    for present, message in faults:
        if present:
            raise InputError(message)


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put `place` in front of the message of any `InputError` raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turn whatever a parser raises on the file at `path` into an `InputError` that names it."""
    with located(path):
        try:
            yield
        except (InputError, MemoryError):
            raise
        except FileNotFoundError:
            raise InputError("no such file") from None
        except UnicodeDecodeError:
            raise InputError("not UTF-8 text. Save it as UTF-8.") from None
        except Exception as error:  # parsers promise no particular type for a damaged file
            raise InputError(f"cannot be read as {kind}: {error}") from None
