"""From a YAML document, and `--set` beside it, to a valid `Experiment`."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from dmsense_mpi.errors import InputError, located, suggestion
from dmsense_mpi.experiment.schema import Experiment
from dmsense_mpi.formats.yaml_files import parse_yaml, read_yaml
from dmsense_mpi.methods.registry import METHODS
from dmsense_mpi.methods.starts import STARTS


def _types_in(annotation: Any) -> Iterator[Any]:
    """An annotation and all the types inside it, those of a section's keys included."""
    yield annotation
    inside = [field.type for field in fields(annotation)] if is_dataclass(annotation) else []
    for part in (*inside, *get_args(annotation)):
        if isinstance(part, type) or get_origin(part):
            yield from _types_in(part)


def _dotted_keys(section: Any, prefix: str = "") -> Iterator[str]:
    for field in fields(section):
        yield prefix + field.name
        for kind in (field.type, *get_args(field.type)):
            if is_dataclass(kind):
                yield from _dotted_keys(kind, f"{prefix}{field.name}.")


KEYS = tuple(_dotted_keys(Experiment))
_NAMES = {key.rpartition(".")[2] for key in KEYS}
_LITERALS = [kind for kind in _types_in(Experiment) if get_origin(kind) is Literal]
_KEYWORDS = {*METHODS, *STARTS, *(word for kind in _LITERALS for word in get_args(kind))}


def read_experiment(path: Path, settings: Mapping[str, Any]) -> Experiment:
    """The experiment in a file, with the dotted keys in `settings` replaced."""
    document = read_yaml(path)
    with located(path):
        return validate(document, settings)


def parse_settings(assignments: tuple[str, ...]) -> dict[str, Any]:
    """The dotted keys and values of `--set KEY=VALUE` options."""
    settings = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        with located(f"--set {assignment}"):
            if not (key and equals):
                raise InputError("write it as KEY=VALUE, such as solver.rank=4")
            # A file pattern such as {name}.npz is no YAML mapping, although it starts like one.
            settings[key] = text if text.startswith(("{agent}", "{name}")) else parse_yaml(text)
    return settings


def validate(document: Any, settings: Mapping[str, Any]) -> Experiment:
    """The experiment that a document describes, with the dotted keys in `settings` replaced."""
    if not isinstance(document, dict):
        raise InputError("is not an experiment: it needs the sections data, network and solver")
    document = _tidied(document)
    for key, value in _by_key(settings):
        *parents, last = key.split(".")
        section = document
        for parent in parents:
            if not isinstance(section.get(parent), dict):
                section[parent] = {}
            section = section[parent]
        section[last] = _tidied(value)
    try:
        return _validator().validate_python([_tidied(document)])[0]
    except ValidationError as error:
        raise InputError(_explain(error.errors())) from None


def _by_key(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A section replaces only the keys that it lists, unless those are alternatives."""
    for name, value in settings.items():
        key = f"{prefix}{name}".lower()
        if isinstance(value, dict) and key not in ("network.topology", "data.truth"):
            yield from _by_key(value, f"{key}.")
        else:
            yield key, value


@cache
def _validator() -> TypeAdapter[tuple[Experiment]]:
    """pydantic takes rules for plain dataclasses only through a type around them."""
    return TypeAdapter(tuple[Experiment], config=ConfigDict(extra="forbid", allow_inf_nan=False))


def _tidied(value: Any) -> Any:
    """Keys and keywords in lower case, and keys with no value left to their defaults."""
    if isinstance(value, str):
        return value.lower() if value.lower() in _KEYWORDS else value
    if not isinstance(value, dict):
        return value
    lowered = [str(key).lower() for key in value]
    if len(set(lowered)) < len(lowered):
        raise InputError(f"the key '{max(lowered, key=lowered.count)}' is repeated")
    pairs = zip(lowered, value.values(), strict=True)
    return {key: _tidied(item) for key, item in pairs if item is not None or key not in _NAMES}


def _explain(errors: list[ErrorDetails]) -> str:
    """One sentence on the most telling error: a misspelt key is also a missing one."""

    def key_of(error: ErrorDetails) -> str:
        """pydantic's path also names the alternatives of a union."""
        return ".".join(part for part in map(str, error["loc"]) if part in _NAMES)

    for error in errors:
        if error["type"] == "unexpected_keyword_argument":
            section, word = key_of({**error, "loc": error["loc"][:-1]}), str(error["loc"][-1])
            siblings = [k.rpartition(".")[2] for k in KEYS if k.rpartition(".")[0] == section]
            elsewhere = [k for k in KEYS if word in (k, k.rpartition(".")[2])]
            hint = suggestion(word, siblings)
            if elsewhere:
                hint = f"Did you mean {' or '.join(elsewhere)}, nested under its section?"
            return f"unknown key '{f'{section}.{word}'.lstrip('.')}'. {hint}"

    error = max(errors, key=lambda error: key_of(error).count("."))
    key = key_of(error)
    if error["type"] == "missing":
        return f"{'solver.rank' if key == 'solver' else key} is missing"
    wishes = [
        "a section of keys"
        if other["type"] == "dataclass_type"
        else other["msg"].removeprefix("Input should be ").partition(", unable")[0]
        for other in errors
        if key_of(other) == key
    ]
    return f"{key} is {str(error['input'])[:60]!r}, but should be {' or '.join(wishes)}"
