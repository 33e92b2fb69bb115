"""Decentralized low-rank matrix sensing over MPI. The names here are the public interface."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dmsense_mpi.api import run as run
    from dmsense_mpi.api import solve as solve
    from dmsense_mpi.errors import DmsenseError as DmsenseError
    from dmsense_mpi.errors import InputError as InputError
    from dmsense_mpi.experiment.planning import synthetic as synthetic
    from dmsense_mpi.experiment.planning import topology as topology
    from dmsense_mpi.gossip.attacks import Attack as Attack
    from dmsense_mpi.methods.method import Method as Method
    from dmsense_mpi.methods.method import State as State
    from dmsense_mpi.results.result import Result as Result
    from dmsense_mpi.results.result import load as load
    from dmsense_mpi.sensing.measurements import Measurements as Measurements
    from dmsense_mpi.sensing.operator import Operator as Operator
    from dmsense_mpi.sensing.reading import measurements as measurements

# Each is imported at first use, since every rank of every run imports this package.
_HOMES = {
    "solve": "api",
    "run": "api",
    "measurements": "sensing.reading",
    "synthetic": "experiment.planning",
    "topology": "experiment.planning",
    "load": "results.result",
    "Measurements": "sensing.measurements",
    "Result": "results.result",
    "Operator": "sensing.operator",
    "Method": "methods.method",
    "State": "methods.method",
    "Attack": "gossip.attacks",
    "DmsenseError": "errors",
    "InputError": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if _HOMES[name] == "api" and sys.platform == "win32":
        from dmsense_mpi.errors import NO_WINDOWS, DmsenseError

        raise DmsenseError(NO_WINDOWS)
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
