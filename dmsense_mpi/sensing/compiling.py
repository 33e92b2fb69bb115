"""Loops that Numba compiles once for each machine, and that later runs load without it.

Numba takes every rank half a second and 100 MB to import, and llvmlite a tenth of that. So the
cache holds the machine code itself, which is called through ctypes.
"""

import ctypes
import hashlib
import os
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from inspect import getfile
from pathlib import Path
from typing import Any

from dmsense_mpi.arrays import Array

Loop = Callable[..., None]
_ENTRY = "dmsense_entry"
_WORDS = struct.Struct("Pnn")  # for each array: its address, and its first and last size
_CALL = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p)


class Kernel:
    """`loop(*fixed, *arrays)` in machine code. Its sums may vectorize, and NaN stays NaN.

    A loop takes contiguous arrays of one or two axes. It may not allocate, raise or return
    anything, and nothing checks its indices.
    """

    def __init__(self, loop: Loop, *fixed: Array) -> None:
        self._loop, self._fixed = loop, fixed
        self._types, self._words = _described(fixed)

    def __call__(self, *arrays: Array) -> None:
        types, words = _described(arrays)
        words = self._words + words
        _entry(self._loop, self._types + types)(words, words)

    def load_for(self, *examples: Array) -> None:
        """For arrays of these types. In the set-up no clock runs, and a rank may take its time."""
        _entry(self._loop, self._types + _described(examples)[0])

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy must not keep the addresses."""
        return Kernel, (self._loop, *self._fixed)


def _described(arrays: Sequence[Array]) -> tuple[str, bytes]:
    """Two letters for the type of each, and the words that tell where it lies."""
    types, words = "", b""
    for array in arrays:
        if not (array.flags.c_contiguous and array.dtype.isnative):
            raise ValueError("a kernel needs contiguous arrays")
        types += array.dtype.char + "012"[array.ndim]
        words += _WORDS.pack(_address_of(array), len(array), array.shape[-1])
    return types, words


def _address_of(array: Array) -> int:
    """NumPy's own way takes as long as a small pass."""
    if not (array.size and array.flags.writeable):
        return array.ctypes.data
    return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]


@cache
def _entry(loop: Loop, types: str) -> Any:
    import llvmlite
    from llvmlite import binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    machine = llvm.Target.from_default_triple().create_target_machine(cpu, features, 3, jit=True)
    sources = (Path(file).read_bytes() for file in (__file__, getfile(loop)))
    key = repr((*sources, types, machine.triple, cpu, features, llvmlite.__version__))
    name = f"{loop.__name__}-{hashlib.sha256(key.encode()).hexdigest()[:32]}.o"
    if not (code := _cached(name)):
        module = llvm.parse_assembly(_translated(loop, types))
        for each in (*module.functions, *module.global_variables):
            if each.is_declaration and not each.name.startswith("llvm."):
                each.linkage = "external_weak"  # Numba's helpers: only an exception calls them
        _keep(name, code := machine.emit_object(module))
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    entry: Any = _CALL(engine.get_function_address(_ENTRY))
    entry.engine = engine  # which owns the code
    return entry


def _translated(loop: Loop, types: str) -> str:
    """LLVM's code for a function of the `_WORDS`, which it gets as addresses and as sizes."""
    import numba
    import numpy as np
    from numba import carray  # type: ignore[attr-defined]

    options: Any = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
    names: Any = {"loop": numba.njit(forceinline=True, **options)(loop), "view": carray}
    views = []
    for place, (letter, axes) in enumerate(zip(types[::2], types[1::2], strict=True)):
        names[f"type_{place}"] = np.dtype(letter).type
        shape = "".join(f"sizes[{3 * place + 1 + axis}]," for axis in range(int(axes)))
        views.append(f"view(addresses[{3 * place}], ({shape}), type_{place})")
    entry = eval(f"lambda addresses, sizes: loop({', '.join(views)})", names)
    pointers = map(numba.types.CPointer, (numba.types.voidptr, numba.intp))
    function = numba.cfunc(numba.void(*pointers), **options)(entry)
    return function.inspect_llvm().replace(function.native_name, _ENTRY)


def _place_of(name: str) -> Path:
    folder = os.getenv("NUMBA_CACHE_DIR") or os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(folder, "dmsense", name)


def _cached(name: str) -> bytes:
    """Nothing, unless the file is whole: another rank may be writing it."""
    with suppress(OSError, RuntimeError):
        content = _place_of(name).read_bytes()
        if hashlib.sha256(content[32:]).digest() == content[:32]:
            return content[32:]
    return b""


def _keep(name: str, code: bytes) -> None:
    """With no home or no room, each run compiles for itself."""
    with suppress(OSError, RuntimeError):
        (path := _place_of(name)).parent.mkdir(0o700, parents=True, exist_ok=True)
        path.write_bytes(hashlib.sha256(code).digest() + code)
