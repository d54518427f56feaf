"""The disk cache of machine code, keyed by everything that a kernel reads.

Numba's own cache covers only the file of the function that Python calls, so it would serve stale
code after an edit to a callee or a constant in another file.
"""

import hashlib
import pickle
import sys
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import compiler, runtime, serialize

from rightofway.jit.passes import has_unsigned_indices
from rightofway.storage.cache import read_cache_entry, write_cache_entry
from rightofway.storage.files import get_cache_directory

_CATEGORY = "kernels"
_LIBRARIES = {"llvmlite", "numba", "numpy", *sys.stdlib_module_names}


class KernelCache:
    """Stands in for Numba's `FunctionCache` in a dispatcher. `compiler_files` configure Numba."""

    def __init__(self, function: FunctionType, compiler_files: tuple[str, ...]) -> None:
        self._function, self._compiler_files = function, compiler_files

    @property
    def cache_path(self) -> str:
        return str(get_cache_directory(_CATEGORY))

    def has_entries(self) -> bool:
        """Whether machine code is stored for any signature."""
        return any(Path(self.cache_path).glob(f"{self._prefix}-*"))

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        runtime.rtsys.initialize(context)
        content = read_cache_entry(_CATEGORY, self._get_name(signature, context.codegen()))
        return content and compiler.CompileResult._rebuild(context, *pickle.loads(content))

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:  # which hold addresses in this process
            name = self._get_name(signature, result.codegen)
            write_cache_entry(_CATEGORY, name, serialize.dumps(result._reduce()))

    @cached_property
    def _prefix(self) -> str:
        """It is computed at the first call, by when every callee is defined."""
        versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
        options = numba.config.BOUNDSCHECK, numba.config.OPT, numba.config.DEBUGINFO_DEFAULT
        sources = [Path(file).read_bytes() for file in (__file__, *self._compiler_files)]
        digest = _hash_text(repr((versions, options, sources, hash_kernel(self._function))))
        return f"{self._function.__name__}-{digest}"

    def _get_name(self, signature: Any, codegen: Any) -> str:
        argument_types = [*map(_describe_type, getattr(signature, "args", signature))]
        return f"{self._prefix}-{_hash_text(repr((argument_types, codegen.magic_tuple())))}.nbc"


def hash_kernel(function: FunctionType) -> str:
    """Return a digest of the bytecode of `function`, and of every function and value it reads."""
    descriptions, pending = {}, [function]
    while pending:
        if (current := pending.pop()) not in descriptions:
            descriptions[current], callees = _describe_function(current)
            pending += callees
    return _hash_text("".join(descriptions.values()))


@cache
def _describe_function(function: FunctionType) -> tuple[str, list[FunctionType]]:
    codes = list(_iter_code_objects(function.__code__))
    names = list(dict.fromkeys(name for code in codes for name in code.co_names))
    values: list[Any] = [function.__globals__.get(name) for name in names]
    values += [cell.cell_contents for cell in function.__closure__ or ()]
    for value in values:  # it grows, since a module's attribute may be a module
        if isinstance(value, ModuleType) and value.__name__.partition(".")[0] not in _LIBRARIES:
            attributes = (vars(value).get(name) for name in names)
            values += [item for item in attributes if not any(item is known for known in values)]
    values = [getattr(value, "py_func", getattr(value, "__wrapped__", value)) for value in values]
    constants = [item for code in codes for item in code.co_consts]
    constants = constants[1:] if constants[:1] == [function.__doc__] else constants
    bytecode = [(code.co_code, code.co_names) for code in codes], _describe_value(constants)
    parameters = codes[0].co_varnames[: codes[0].co_argcount]  # callers may pass keywords
    location = function.__module__, function.__qualname__, has_unsigned_indices(function.__module__)
    description = (
        location,
        parameters,
        bytecode,
        function.__defaults__,
        [*map(_describe_value, values)],
    )
    return repr(description), [value for value in values if _is_user_function(value)]


def _is_user_function(value: Any) -> bool:
    """NumPy's, Numba's and llvmlite's own functions are covered by their versions."""
    return isinstance(value, FunctionType) and value.__module__.partition(".")[0] not in _LIBRARIES


def _iter_code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_code_objects(constant)


def _describe_value(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return repr((value.dtype, value.shape, value.tobytes()))
    if isinstance(value, tuple | list):
        return repr([*map(_describe_value, value)])
    if isinstance(value, frozenset | set):
        return repr(sorted(map(_describe_value, value)))
    if isinstance(value, type):  # a named tuple's fields give the order of its arguments
        return repr((value, getattr(value, "_fields", ()), getattr(value, "_field_defaults", {})))
    if isinstance(value, CodeType):
        return value.co_name
    return getattr(value, "__name__", None) or repr(value)


def _describe_type(numba_type: Any) -> str:
    """A named tuple's type prints neither its module nor its fields."""
    if not isinstance(numba_type, numba.types.BaseTuple):
        return str(numba_type)
    tuple_class = getattr(numba_type, "instance_class", tuple)
    return repr((_describe_value(tuple_class), [*map(_describe_type, numba_type)]))


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
