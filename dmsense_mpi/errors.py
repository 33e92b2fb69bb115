"""The failures that users can act on. Each message names the place, the cause and the remedy."""

import difflib
import inspect
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

NO_WINDOWS = "dmsense-mpi runs on Linux and macOS. On Windows, install it inside WSL."


class DmsenseError(Exception):
    """A failure whose message says all there is to say, so that it needs no traceback."""

    exit_status = 1


class InputError(DmsenseError, ValueError):
    """The experiment, the topology, the data, the launch or the place to write is at fault."""

    exit_status = 2


class LaunchError(InputError):
    """The ranks cannot work together. Each finds that by itself, before any can tell the others."""


class StoppedError(DmsenseError):
    """A signal has ended the run before it began."""

    exit_status = 4


class Diagnostic(NamedTuple):
    """A warning. Its code stays the same from release to release, and its message may not."""

    code: str
    message: str

    def __str__(self) -> str:
        return self.message


def explained(error: DmsenseError | MemoryError) -> str:
    """What to tell of a failure that needs no traceback."""
    return str(error) if isinstance(error, DmsenseError) else f"out of memory. {error}".strip()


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
        error.args = (f"{place}: {error}",)
        raise error from None


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turn whatever a parser raises on the file at `path` into an `InputError` that names it."""
    with located(path):
        try:
            yield
        except (DmsenseError, MemoryError):
            raise
        except FileNotFoundError:
            raise InputError("no such file") from None
        except UnicodeDecodeError:
            raise InputError("its encoding is not known. Save it as UTF-8.") from None
        except Exception as error:  # parsers promise no particular type for a damaged file
            raise InputError(f"cannot be read as {kind}: {error}") from None


@contextmanager
def blaming(*files: str) -> Iterator[None]:
    """Turn an exception in the user's `files`, or in others beside them, into an `InputError`."""
    try:
        yield
    except (DmsenseError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        frames, cause = traceback.extract_tb(error.__traceback__), str(error)
        if isinstance(error, SyntaxError) and error.filename:  # that code never ran
            frames.append(traceback.FrameSummary(error.filename, error.lineno, "<module>"))
            cause = error.msg
        folders = {Path(file).parent for file in files if file}
        own = [frame for frame in reversed(frames) if Path(frame.filename).parent in folders]
        if not own:
            raise
        inner, *callers = dict.fromkeys(
            f"{frame.filename}, line {frame.lineno}, in {frame.name}".removesuffix(", in <module>")
            for frame in own
        )
        lines = [f"{inner}: {type(error).__name__}: {cause}", f"    {own[0].line}"]
        raise InputError(
            "\n".join([*lines, *(f"  called from {each}" for each in callers)])
        ) from error


def place_of(definition: Any) -> str:
    """Where a user's class or function is defined, for the start of a message."""
    name = definition.__qualname__
    with suppress(OSError, TypeError):  # it was typed at a prompt
        return (
            f"{inspect.getfile(definition)}, line {inspect.getsourcelines(definition)[1]}: {name}"
        )
    return name


def listed(names: Sequence[str], most: int = 5) -> str:
    """The first few of these, and how many more there are."""
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)
