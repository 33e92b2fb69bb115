"""The one lookup, from a name in an experiment to the method or kind that it stands for."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from dmsense_mpi.errors import InputError, suggestion


@dataclass(frozen=True)
class Code:
    """Where a method or a kind is defined, so that every process can load it for itself."""

    place: str  # a module
    name: str
    value: Any = None  # the thing itself, if a caller handed it over

    def load(self) -> Any:
        return self.value or getattr(import_module(self.place), self.name)


def find(key: str, name: str, shipped: Mapping[str, str]) -> Code:
    """What `name` stands for as the value of `key`."""
    if name not in shipped:
        noun = key.rpartition(".")[2]
        raise InputError(f"{key}: unknown {noun} '{name}'. {suggestion(name, shipped)}")
    return Code(*shipped[name].split(":"))
