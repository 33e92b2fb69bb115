"""The one lookup, from a name in an experiment to the method or operator that it stands for.

A name is a shipped one, `file.py:Class` or `package.module:Class`. The tables of shipped names
hold the last form.
"""

import hashlib
import socket
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from dmsense_mpi.errors import InputError, blaming, reading, suggestion

_FOLDERS: set[Path] = set()  # of the users' files that have run


@dataclass(frozen=True)
class Code:
    """Where a method or a kind is defined, so that every process can load it for itself."""

    label: str  # what results call it
    place: str = ""  # a module, or `file` itself
    name: str = ""
    file: str = ""  # the user's source, if it is not shipped
    digest: str = ""  # of that file, when the run was planned
    value: Any = None  # the thing itself, if a caller handed it over

    def load(self) -> Any:
        if self.value:
            return self.value
        with blaming(self.file):
            module = self._run_file() if self.place == self.file else self._import()
        if not hasattr(module, self.name):
            defined = [k for k, v in vars(module).items() if isinstance(v, type)]
            hint = suggestion(self.name, defined) if defined else "It defines no class."
            raise InputError(f"{self.file} has no '{self.name}'. {hint}")
        return getattr(module, self.name)

    def _import(self) -> ModuleType:
        if self.file and not _source_of(self.place):
            raise InputError(
                f"{socket.gethostname()} has no module {self.place}. Install it there."
            )
        return import_module(self.place)

    def _run_file(self) -> ModuleType:
        """Each version of a file is a module of its own, so an edit counts from the next run on."""
        path = Path(self.file)
        name = f"dmsense_own_{_digest(bytes(path))}_{self.digest}"
        if name in sys.modules:
            return sys.modules[name]
        source = b""
        with suppress(OSError):
            source = path.read_bytes()
        if _digest(source) != self.digest:
            raise InputError(
                f"{path} is missing on {socket.gethostname()}, or is not as it was when the run "
                "was planned. Every host needs the same file at the same path."
            )
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = self.file
        try:
            with _beside(path.parent):
                exec(compile(source, self.file, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
        return module


def find(key: str, name: str, shipped: Mapping[str, str], folder: Path) -> Code:
    """What `name` stands for as the value of `key`. A file is relative to `folder`."""
    place, _, attribute = (part.strip() for part in shipped.get(name, name).rpartition(":"))
    if name in shipped:
        return Code(name, place, attribute)
    if not (place and attribute.isidentifier()):
        own = "A class of your own is named with its file, as in mine.py:MyClass."
        noun = key.rpartition(".")[2]
        raise InputError(f"{key}: unknown {noun} '{name}'. {suggestion(name, shipped)} {own}")
    if place.endswith(".py"):
        label, place = f"{Path(place).name}:{attribute}", str(folder / place)
        file = place
    else:
        label, file = f"{place}:{attribute}", _source_of(place)
    if not file:
        raise InputError(
            f"{key}: Python finds no module {place}. If you mean a file, write "
            f"{place}.py:{attribute}."
        )
    with reading(Path(file), "Python"):
        return Code(label, place, attribute, file, _digest(Path(file).read_bytes()))


@contextmanager
def _beside(folder: Path) -> Iterator[None]:
    """Let a file import its neighbours as a script does, and not another folder's of one name."""
    for name, module in list(sys.modules.items()) if _FOLDERS - {folder} else ():
        top, file = name.partition(".")[0], Path(getattr(module, "__file__", None) or "")
        clashes = (folder / f"{top}.py").exists() or (folder / top).is_dir()
        places = (other / top for other in _FOLDERS - {folder})
        if clashes and any(
            file.with_suffix("").is_relative_to(each) for each in places if file.name
        ):
            del sys.modules[name]
    _FOLDERS.add(folder)
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        if str(folder) not in sys.path:
            sys.path.append(str(folder))  # for imports inside functions; here it hides nothing


def _source_of(module: str) -> str:
    """A module's file, or nothing. Finding it runs the packages above it."""
    if not all(map(str.isidentifier, module.split("."))):
        return ""
    parent = module.rpartition(".")[0]
    above = _source_of(parent) if parent else ""
    with suppress(ImportError), blaming(above):
        return getattr(find_spec(module), "origin", None) or ""
    return ""


def _digest(source: bytes) -> str:
    return hashlib.sha256(source).hexdigest()[:16]
