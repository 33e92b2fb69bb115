"""What the loop needs of a method's states. A fault is named with the line of the method."""

from collections.abc import Callable
from copy import copy, deepcopy
from dataclasses import fields, is_dataclass
from typing import Any, NoReturn

import numpy as np

from dmsense_mpi.arrays import Array
from dmsense_mpi.errors import InputError, place_of
from dmsense_mpi.methods.method import Method, State


def checked(method: Method[Any], source: Callable[..., Any], state: Any, saving: bool) -> State:
    """The `state` that `source` returned, if it can be logged and, when `saving`, checkpointed."""
    agents, objective = len(method.mix.agents), method.objective
    shape = (agents, objective.dimension, method.settings.columns)
    if not (hasattr(state, "factor") and hasattr(state, "loss")):
        _refuse(source, "a State", state)
    factor = state.factor
    if getattr(factor, "shape", None) != shape or factor.dtype != objective.dtype:
        _refuse(
            source, f"a factor of shape {shape}, for (k, d, r), and of {objective.dtype}", factor
        )
    if getattr(state.loss, "size", None) not in (1, agents):
        _refuse(source, f"a loss of shape ({agents},), with one for each agent", state.loss)
    for name, value in arrays_of(state).items() if saving else ():
        if not (isinstance(value, list | tuple) or np.ndim(value)) or len(value) != agents:
            _refuse(source, f"in `{name}` an array with the k = {agents} agents first", value)
    return state


def arrays_of(state: State) -> dict[str, Any]:
    """All that a checkpoint saves of a state, whether or not its class has slots.

    A field whose default is None is left out while it holds that.
    """
    known = fields(state) if is_dataclass(state) else ()
    unset = {f.name for f in known if f.default is None and getattr(state, f.name) is None}
    found = {field.name: getattr(state, field.name) for field in known} | vars(state)
    return {name: value for name, value in found.items() if name not in unset}


def started(method: Method[Any], given: Array | None, saving: bool) -> State:
    return checked(method, method.start, method.start(given), saving)


def stepped(method: Method[Any], state: State, saving: bool) -> tuple[State, State]:
    """The states before and after a step. One that works in place must not seem to stand still."""
    mix, work, factor = method.mix, method.objective.work, state.factor.copy()
    awake = work.awake = mix.links.begin_iteration()
    kept = {} if awake is None else deepcopy(arrays_of(checked(method, method.step, state, True)))
    after = checked(method, method.step, method.step(state), saving or bool(kept))
    mix.links.streams = work.awake = None
    before = copy(state) if after is state else state
    if isinstance(before, State):
        object.__setattr__(before, "factor", factor)
    return before, after if awake is None else _rested(method, kept, after, awake[mix.agents])


def _rested(method: Method[Any], kept: dict[str, Any], after: State, awake: Array) -> State:
    """The state in which the agents that slept have what they `kept`."""
    after = copy(after)
    for name, new in arrays_of(after).items():
        if isinstance(old := kept.get(name), list | tuple):
            value: Any = [pair[int(up)] for *pair, up in zip(old, new, awake, strict=True)]
        elif old is not None and np.shape(old) == np.shape(new):
            value = np.where(awake.reshape(-1, *[1] * (np.ndim(new) - 1)), new, old)
        else:
            _refuse(method.step, f"in `{name}` one shape, which a sleeping agent can keep", new)
        object.__setattr__(after, name, value)
    return after


def own_columns(method: type[Method[Any]], state: State) -> list[Array]:
    """The values of the method's `log_columns`."""
    columns: list[Any] = [getattr(state, name, None) for name in method.log_columns]
    for name, column in zip(method.log_columns, columns, strict=True):
        if (
            np.size(column) not in (1, len(state.factor))
            or np.asarray(column).dtype.kind not in "biuf"
        ):
            raise InputError(
                f"{place_of(method)} logs `{name}`, so its state needs that as a real number "
                f"for each agent, not {_described(column)}"
            )
    return [np.ravel(column) for column in columns]


def restored(method: type[Method[Any]], arrays: dict[str, Array]) -> State:
    """The state with the arrays of a checkpoint."""
    try:
        return method.state_type(**arrays)
    except TypeError:
        raise InputError(
            f"{place_of(method)} cannot resume: the checkpoint holds {', '.join(arrays)}, "
            f"but its state_type is {method.state_type.__name__}. Set that to the dataclass with "
            "these fields."
        ) from None


def _refuse(source: Callable[..., Any], wanted: str, found: Any) -> NoReturn:
    raise InputError(f"{place_of(source)} must return {wanted}, not {_described(found)}")


def _described(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of shape {value.shape} and of {value.dtype}"
    return "nothing" if value is None else f"a {type(value).__name__}"
