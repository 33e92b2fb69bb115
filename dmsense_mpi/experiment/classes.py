"""The method, operator and attack that an experiment names, checked, with the method's options."""

import inspect
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import PydanticUserError
from pydantic_core import PydanticSerializationError

from dmsense_mpi.catalog import ATTACKS, METHODS, OPERATORS
from dmsense_mpi.errors import InputError, blaming, place_of
from dmsense_mpi.experiment.lookup import Code, find
from dmsense_mpi.experiment.schema import as_plain, checked
from dmsense_mpi.gossip.attacks import Attack
from dmsense_mpi.methods.method import Method
from dmsense_mpi.sensing.operator import Operator
from dmsense_mpi.settings import Experiment

_CALLED: dict[type, tuple[str, ...]] = {  # by the engine
    Method: ("__init__", "schedule", "diagnostics", "start", "step", "settled"),
    Operator: ("measure", "product", "loss_and_gradient", "select", "widened", "components"),
    Attack: ("__init__", "forge"),
}


def look_up(
    experiment: Experiment, folder: Path, method: type | None = None, attack: type | None = None
) -> tuple[Experiment, dict[str, Code]]:
    """The experiment with its labels and all its options, and the code behind its names.

    A caller may hand over the `method` or the `attack` itself.
    """
    solver, data, code = experiment.solver, experiment.data, {}
    if data.files or data.synthetic:
        code["operator"] = find_operator(data.operator, folder)
        data = replace(data, operator=code["operator"].label)
    if method:
        code["method"] = Code(str(solver.method), value=method)
    else:
        code["method"] = find("solver.method", solver.method or "auto", METHODS, folder)
    _require_subclass(code["method"], Method)
    options = _options(code["method"], solver.options)
    solver = replace(solver, method=code["method"].label, options=options)
    if faults := (network := experiment.network).faults:
        own = Code(faults.attack, value=attack) if attack else None
        code["attack"] = own or find("network.faults.attack", faults.attack, ATTACKS, folder)
        _require_subclass(code["attack"], Attack)
        network = replace(network, faults=replace(faults, attack=code["attack"].label))
    return replace(experiment, solver=solver, data=data, network=network), code


def find_operator(name: str, folder: Path) -> Code:
    """The code of a shipped kind, or of a user's `Operator`."""
    code = find("data.operator", name, OPERATORS, folder)
    if code.file:
        _require_subclass(code, Operator)
    return code


def _require_subclass(code: Code, base: type) -> None:
    found = code.load()
    if not (isinstance(found, type) and issubclass(found, base)):
        place = place_of(found) if isinstance(found, type) else f"{code.file}: {code.name}"
        raise InputError(f"{place} is no subclass of dmsense_mpi.{base.__name__}")
    if missing := sorted(getattr(found, "__abstractmethods__", ())):
        raise InputError(f"{place_of(found)} needs a method {' and a method '.join(missing)}")
    # A call with the wrong number of arguments would fail in our code, with no line of the user's.
    for name in _CALLED[base] if code.file else ():
        own, parameters = getattr(found, name), inspect.signature(getattr(base, name)).parameters
        try:
            inspect.signature(own).bind(*parameters)
        except TypeError:
            place = place_of(own if inspect.isroutine(own) else found)
            raise InputError(f"{place} must be a {name}({', '.join(parameters)})") from None


def _options(code: Code, given: dict[str, Any]) -> dict[str, Any]:
    """The options as plain data, from which each agent builds the method's `Options` once."""
    section = code.load().Options
    names = [field.name for field in fields(section)] if is_dataclass(section) else []
    if given and not names:
        raise InputError(
            f"solver.options has '{next(iter(given))}', but {code.label} takes no options. A "
            "method lists its own in a nested @dataclass Options, each with its type. To drop "
            "those of the experiment, set solver.options to {}."
        )
    if not names or (code.value and not given):  # a caller's class may keep `Options` to itself
        return {}
    if len({name.lower() for name in names}) < len(names):
        raise InputError(f"{place_of(section)} has names that differ only in their letter case")
    try:
        with blaming(code.file):
            checked(section, given, "solver.options.")
            values = as_plain(section, given)
            repeated = as_plain(section, values)
    except (PydanticUserError, PydanticSerializationError, NameError) as error:
        cause = str(error).partition(". ")[0]
        raise InputError(f"{place_of(section)} must hold what YAML can: {cause}") from None
    if repeated != values:
        raise InputError(f"{place_of(section)} holds a type that changes each time it is read")
    return values
