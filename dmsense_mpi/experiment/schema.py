"""From a YAML document to a valid `Experiment`: the keys' types, and what goes with what."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import MISSING, asdict, fields, is_dataclass, replace
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from dmsense_mpi.arrays import builtin
from dmsense_mpi.catalog import ATTACKS, METHODS, OPERATORS
from dmsense_mpi.errors import InputError, located, refuse_first, suggestion
from dmsense_mpi.experiment import format1
from dmsense_mpi.experiment.application import chosen_by
from dmsense_mpi.formats.yaml_files import parse_yaml, read_yaml
from dmsense_mpi.methods.method import Method
from dmsense_mpi.methods.starts import STARTS
from dmsense_mpi.sensing.kind import Kind
from dmsense_mpi.settings import Experiment, Generated, Matrix

_WHOLE = re.compile(
    r"network.(topology|compression)|data.truth|data.(anchors|columns|files|predict)|solver.options\..+"
)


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


def dotted(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Keywords of `solve` under their dotted keys."""
    for name in keywords:
        if name not in KEYWORDS:
            raise InputError(f"unknown option '{name}'. {suggestion(name, KEYWORDS)}")
    return {
        KEYWORDS[name]: os.fspath(value) if isinstance(value, os.PathLike) else value
        for name, value in keywords.items()
    }


def validate(document: Any, settings: Mapping[str, Any]) -> Experiment:
    """The experiment that a document describes, with the dotted keys in `settings` replaced."""
    if not isinstance(document, dict):
        raise InputError("is not an experiment: it needs the sections data and network")
    document = format1.upgraded(document)
    for key, value in _by_key(settings):
        document = _with(document, key, value)
    experiment = checked(Experiment, _with_a_factor(_tidied(document, Experiment)))
    solver, data = experiment.solver, experiment.data
    method, init = solver.method and _spelled(solver.method, METHODS), solver.init
    data = replace(data, operator=_spelled(data.operator, OPERATORS))
    init = init and _spelled(init, (*STARTS, *chosen_by(data).starts))
    solver = replace(solver, method=method, init=init)
    if faults := (network := experiment.network).faults:
        network = replace(network, faults=replace(faults, attack=_spelled(faults.attack, ATTACKS)))
    return _with_defaults(replace(experiment, solver=solver, data=data, network=network))


def require_a_source(experiment: Experiment) -> None:
    data = experiment.data
    refuse_first(
        (not (data.synthetic or data.files), "data needs either 'synthetic' or 'files'"),
        (data.synthetic and data.files, "data has both 'synthetic' and 'files'. Remove one."),
        (
            data.synthetic and data.truth and not data.pooled_truth,
            "synthetic data have their own truth. Remove data.truth, or make it `pooled`.",
        ),
    )


def require_compatible(experiment: Experiment, kind: Kind, method: type[Method[Any]]) -> None:
    """Refuse by name what cannot go together in any application."""
    data, solver, uncertainty = experiment.data, experiment.solver, experiment.uncertainty
    models = {"data.shape": data.shape, "data.rows": data.rows, "solver.floor": solver.floor}
    readout = data.readout is not None
    kind.require_takes(models | {"data.predict": data.predict, "data.readout": readout})
    used = next((k for k, value in (models | {"solver.ridge": solver.ridge}).items() if value), "")
    refuse_first(
        (used and not method.iterative, f"{used} needs an iterative method, not {solver.method}."),
        (
            solver.ridge and solver.loss == "likelihood",
            "solver.ridge does not go with solver.loss: likelihood, under which it would only dim "
            "the source.",
        ),
        (
            solver.ridge and uncertainty,
            "solver.ridge does not go with uncertainty, which cannot show by how much it shrinks "
            "Z.",
        ),
        (
            data.balance and solver.loss == "likelihood",
            "data.balance does not go with the likelihood: counts have no units",
        ),
        (
            uncertainty and not method.searches,
            f"uncertainty goes with solver.method: auto only, not {solver.method}.",
        ),
        (
            uncertainty and not solver.tolerance,
            "uncertainty needs a fit that stops, so solver.tolerance cannot be 0.",
        ),
    )


def _with_defaults(experiment: Experiment) -> Experiment:
    """With the keys that other keys imply. Those that stay None are for the plan or the data."""
    data, network, solver = experiment.data, experiment.network, experiment.solver
    implied = dict(chosen_by(data).defaults)
    searching = "auto" in (solver.rank, solver.ridge) or experiment.uncertainty
    stepping = solver.step_size != "auto" or network.compression or network.unreliable
    if searching or (solver.loss == "likelihood" and not stepping):
        implied.setdefault("method", "auto")
    if data.synthetic or stepping:
        implied.setdefault("method", "dgd2")
    unset = {key: value for key, value in implied.items() if getattr(solver, key) is None}
    return chosen_by(data).implied(experiment.with_solver(**unset))


def _with_a_factor(document: dict[str, Any]) -> dict[str, Any]:
    """A lone truth is a factor."""
    if not isinstance(data := document.get("data"), dict):
        return document
    truth = {"factor": lone} if type(lone := data.get("truth")) in (str, int) else lone
    if isinstance(truth, dict) and type(truth.get("factor")) is int:  # bits that begin with 1
        truth = truth | {"factor": str(truth["factor"])}
    return document | {"data": data | {"truth": truth}}


def checked(section: Any, values: Mapping[str, Any], prefix: str = "") -> Any:
    """The dataclass `section` with these values. Messages put `prefix` before its keys."""
    try:
        return _validator(section).validate_python([_tidied(values, section)])[0]
    except ValidationError as error:
        raise InputError(_explain(error.errors(), dotted_keys(section), prefix)) from None


def as_plain(section: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """Checked values, with the defaults filled in, as the types that JSON and YAML hold.

    The section is not built, since it may change its values. A default that would be refused as a
    value, such as infinity, is left out.
    """
    hints, tidy, plain = get_type_hints(section, include_extras=True), _tidied(values, section), {}
    for field in filter(lambda field: field.init, fields(section)):
        default = field.default if field.default_factory is MISSING else field.default_factory()
        validator = _validator(hints[field.name])
        with suppress(ValidationError):
            value = validator.validate_python([tidy.get(field.name, default)])
            plain[field.name] = validator.dump_python(value, mode="json", warnings=False)[0]
    return plain


def dotted_keys(section: Any) -> list[str]:
    """All keys of a section, and of the sections inside it."""
    keys = []
    for name, kinds in _alternatives(section).items():
        inner = [key for kind in kinds if is_dataclass(kind) for key in dotted_keys(kind)]
        keys += [name, *(f"{name}.{key}" for key in inner)]
    return keys


@cache
def _alternatives(section: Any) -> dict[str, tuple[Any, ...]]:
    """The types that each key of a section may have."""
    hints = get_type_hints(section)
    kinds = {field.name: hints[field.name] for field in fields(section)}
    return {
        k: get_args(v) if get_origin(v) in (Union, UnionType) else (v,) for k, v in kinds.items()
    }


@cache
def _validator(section: Any) -> TypeAdapter[Any]:
    """pydantic takes rules for plain dataclasses only through a type around them."""
    return TypeAdapter(tuple[section], config=ConfigDict(extra="forbid", allow_inf_nan=False))


def _by_key(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A section replaces only the keys that it lists, unless they are alternatives or a value."""
    for name, value in settings.items():
        key = f"{prefix}{name}"
        if is_dataclass(value) and not isinstance(value, type):
            value = asdict(value)
        cleared = key.lower() in ("solver.options", "uncertainty") and not value
        if isinstance(value, dict) and not (cleared or _WHOLE.fullmatch(key.lower())):
            yield from _by_key(value, f"{key}.")
        else:
            yield key, value


def _with(section: Any, key: str, value: Any) -> dict[str, Any]:
    """A copy of the section, with this value under a dotted key."""
    section = section if isinstance(section, dict) else {}
    name, dot, rest = key.partition(".")
    name = _spelled(name, map(str, section))
    return section | {name: _with(section.get(name), rest, value) if dot else value}


def _spelled(word: str, known: Iterable[Any]) -> str:
    """The word in the letter case in which it is known, if it is."""
    alike = [each for each in known if isinstance(each, str) and each.lower() == word.lower()]
    return word if word in alike or not alike else alike[0]


def _tidied(values: Mapping[Any, Any], section: Any) -> dict[str, Any]:
    """Keys and keywords as the section spells them. A key with no value takes its default."""
    known, tidy = _alternatives(section), {}
    keys = [_spelled(str(key), known) for key in values]
    if len(set(keys)) < len(keys):
        raise InputError(f"the key '{max(keys, key=keys.count)}' is repeated")
    for key, value in zip(keys, map(builtin, values.values()), strict=True):
        kinds = known.get(key, ())
        for kind in kinds:
            if is_dataclass(kind) and isinstance(value, dict):
                value = _tidied(value, kind)
            if get_origin(kind) is Literal and isinstance(value, str):
                value = _spelled(value, get_args(kind))
        if value is not None or NoneType in kinds or not (kinds or key.lower() in _NAMES):
            tidy[key] = value
    return tidy


def _explain(errors: list[ErrorDetails], keys: list[str], prefix: str) -> str:
    """One sentence on the most telling error: a misspelt key is also a missing one."""
    names = {key.rpartition(".")[2] for key in keys}

    def key_of(path: Iterable[object]) -> str:
        """pydantic's path also names the alternatives of a union."""
        return ".".join(part for part in map(str, path) if part in names)

    errors = _of_likeliest(errors)
    for error in errors:
        if error["type"] == "unexpected_keyword_argument":
            section, word = key_of(error["loc"][:-1]), str(error["loc"][-1])
            siblings = [k.rpartition(".")[2] for k in keys if k.rpartition(".")[0] == section]
            elsewhere = [prefix + k for k in keys if word.lower() in (k, k.rpartition(".")[2])]
            hint = suggestion(word, siblings)
            if f"{prefix}{section}.{word}" in elsewhere:  # of the section's other form
                return f"{prefix}{section}.{word} goes with a generator, and not with a matrix."
            if elsewhere:
                hint = f"Did you mean {' or '.join(elsewhere)}, nested under its section?"
            return f"unknown key '{prefix}{f'{section}.{word}'.lstrip('.')}'. {hint}"

    error = max(errors, key=lambda error: key_of(error["loc"]).count("."))
    key = key_of(error["loc"])
    if error["type"] == "missing":
        return f"{prefix}{key} is missing"
    if error["type"] in ("value_error", "assertion_error"):  # from a section's own __post_init__
        return f"{prefix}{key}".rstrip(".") + f": {error['msg'].partition(', ')[2]}"
    own = [other for other in errors if key_of(other["loc"]) == key]
    items = [other for other in own if isinstance(other["loc"][-1], int)]
    if key and items:  # with no key, the number is that of the validator's tuple
        return _fault(f"an item of {prefix}{key}", items[:1])
    return _fault(prefix + key, own)


def _of_likeliest(errors: list[ErrorDetails]) -> list[ErrorDetails]:
    """A topology is a generator, unless it has the key of a matrix."""
    matrix = any(error["loc"][-2:] == (Generated.__name__, "matrix") for error in errors)
    other = (Generated if matrix else Matrix).__name__
    return [error for error in errors if other not in error["loc"]]


def _fault(subject: str, alternatives: list[ErrorDetails]) -> str:
    """What a value is, and all that it could have been."""
    wishes = [
        "a section of keys"
        if error["type"] == "dataclass_type"
        else f"a list of {error['ctx']['min_length']} or more items"
        if error["type"] == "too_short"
        else error["msg"].removeprefix("Input should be ").partition(", unable")[0]
        for error in alternatives
    ]
    given = str(alternatives[0]["input"])[:60]
    return f"{subject} is {given!r}, but should be {' or '.join(wishes)}"


KEYS = dotted_keys(Experiment)
_NAMES = {key.rpartition(".")[2] for key in KEYS}


# Every key is a keyword of `solve`, unless it is a section, or an argument stands for it.
_NO_KEYWORD = re.compile(
    r"(solver|network|log|checkpoint|data)$|solver.(rank|method|init)$|network.topology"
    r"|data.(synthetic|files|operator|dimension|index_base|truth)"
)
KEYWORDS = {
    re.sub(r"^(solver|network|data)\.", "", key).replace(".", "_"): key
    for key in KEYS
    if not _NO_KEYWORD.match(key)
}
