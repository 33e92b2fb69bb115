"""The kind of a user's `Operator`, which takes the arrays of an agent's file as keywords."""

import inspect
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dmsense_mpi.arrays import Array, gaussian, inner
from dmsense_mpi.errors import InputError, place_of
from dmsense_mpi.formats.table import OUT_OF_RANGE, Table, in_range
from dmsense_mpi.seeds import stream
from dmsense_mpi.sensing.kind import Kind, Layout, shipped
from dmsense_mpi.sensing.losses import Squared
from dmsense_mpi.sensing.measurements import Measurements
from dmsense_mpi.sensing.operator import Operator
from dmsense_mpi.settings import Data

_SETTINGS = ("dimension", "index_base")  # keys of `data`, for a constructor that names them
_ROUNDING = 1e-4  # an operator may compute in single precision


def own_kind(operator: type[Operator], name: str) -> Kind:
    """It is otherwise like the shipped kind that the operator's `kind` names, if any."""
    parameters = inspect.signature(operator).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    needed = [p.name for p in named if p.default is p.empty and p.name not in ("y", *_SETTINGS)]
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    read = partial(_read, operator, [p.name for p in named], takes_any)
    layout = Layout(
        (*needed, "y"), read, optional=None if takes_any else tuple(p.name for p in named)
    )
    like = shipped().get(operator.kind, Kind(name))
    keys = tuple(key for key in like.keys if key in (*Kind.keys, "space"))
    return replace(like, name=name, layouts=(layout,), formats={}, ensemble=None, keys=keys)


def _read(
    operator: type[Operator], names: list[str], takes_any: bool, table: Table, data: Data
) -> Measurements:
    y = table.reals("y")
    keys = {name: key for name in names if (key := table.key(name))}
    if takes_any:
        taken = {*keys.values(), table.key("y"), table.key("weight")}
        keys |= {key: key for key in table.arrays if key not in taken}
    keywords: dict[str, Any] = {name: _array(table, key, len(y)) for name, key in keys.items()}
    keywords = {k: getattr(data, k) for k in _SETTINGS if k in names} | keywords
    if data.index_base and "index_base" not in names:
        raise InputError(
            f"{place_of(operator)} takes no index_base, so data.index_base is 0 for it"
        )
    made = operator(**keywords)
    _require_sound(made, len(y))
    _require_consistent(made, y)
    return Measurements(made, y, table.weights(len(y)))


def _array(table: Table, key: str, count: int) -> Array:
    """As it was saved. But a column of text becomes numbers, and MATLAB's has one axis."""
    array = table.arrays[key]
    if table.row_name and table.has_numbers(key):
        numbers = table.reals(key)
        whole = (numbers % 1 == 0).all() and np.abs(numbers).max() < 2**31  # so products fit
        return numbers.astype(np.int64) if whole else numbers
    if array.dtype.kind in "fc" and not in_range(array).all():
        raise InputError(f"{key} holds {array[~in_range(array)].flat[0]}, {OUT_OF_RANGE}")
    return array.ravel() if table.matlab and array.shape in ((1, count), (count, 1)) else array


def _require_sound(operator: Operator, count: int) -> None:
    """A `product` that is not the adjoint of `measure` would lead to a wrong answer in silence."""
    kind = type(operator)
    for name in ("dimension", "count", "dtype"):
        if getattr(operator, name, None) is None:
            raise InputError(f"{place_of(kind)} must set self.{name}")
    if not isinstance(operator.dtype, np.dtype | type):
        raise InputError(f"{place_of(kind)} must set self.dtype to a NumPy type, such as float")
    if not isinstance(operator.dimension, int | np.integer) or operator.count != count:
        raise InputError(
            f"{place_of(kind)} has dimension {operator.dimension!r} and count {operator.count!r}, "
            f"but these must be whole numbers, and y has {count} values"
        )
    rng = stream(0, "adjoint")
    factor, other = gaussian(rng, (2, operator.dimension, 2), operator.dtype)
    weights = rng.standard_normal(count)
    ahead, behind = operator.measure(factor + other), operator.measure(factor - other)
    if not (isinstance(ahead, np.ndarray) and ahead.shape == (count,) and np.isrealobj(ahead)):
        raise InputError(f"{place_of(kind.measure)} must return a real array of shape ({count},)")
    product = operator.product(weights, factor)
    if not (isinstance(product, np.ndarray) and product.shape == factor.shape):
        raise InputError(f"{place_of(kind.product)} must return an array of its block's shape")
    expected, found = weights @ (ahead - behind) / 4, inner(other, product)
    if not abs(found - expected) <= _ROUNDING * np.linalg.norm(ahead - behind):
        raise InputError(
            f"{place_of(kind.product)} is not the adjoint of measure: on random blocks it gives "
            f"{found:.6g} for {expected:.6g}. It must return (sum_j w_j A_j) V with each A_j made "
            "symmetric (Hermitian, if complex), as (A + A^H) / 2."
        )


def _require_consistent(operator: Operator, y: Array) -> None:
    """What a class adds to `measure` and `product` must agree with them."""
    kind, rng = type(operator), stream(0, "consistent")
    factor = gaussian(rng, (operator.dimension, 2), operator.dtype)
    loss = Squared(y, rng.random(len(y)))
    value, gradient = Operator.loss_and_gradient(operator, factor, loss)
    match operator.loss_and_gradient(factor, loss):
        case (own_value, own_gradient) if agree(own_value, value) and agree(own_gradient, gradient):
            pass
        case _:
            raise InputError(
                f"{place_of(kind.loss_and_gradient)} must return the loss and the gradient that "
                "measure and product give"
            )
    if kind.select is not Operator.select and len(y):
        rows = rng.permutation(len(y))[:8]
        part = operator.select(rows)
        expected = operator.measure(factor)[rows]
        if not (isinstance(part, Operator) and agree(part.measure(factor), expected)):
            raise InputError(f"{place_of(kind.select)} must return the operator of those rows")


def agree(found: Any, expected: Any) -> bool:
    """Whether two results of an operator are the same to rounding."""
    same_shape = found is not None and np.shape(found) == np.shape(expected)
    return same_shape and bool(
        np.linalg.norm(found - expected) <= _ROUNDING * np.linalg.norm(expected)
    )
