"""Numba compiler extensions: one for faster code, and two that reduce compile time."""

import sys
from itertools import accumulate
from typing import Any

from llvmlite import binding
from numba.core import codegen, compiler, compiler_machinery, types
from numba.core.typed_passes import NopythonRewrites
from numba.core.types.misc import unliteral
from numba.core.typing import signature


def has_unsigned_indices(module_name: str) -> bool:
    """Whether a package above the module sets `UNSIGNED_ROW_INDICES`, to opt in to that pass."""
    packages = accumulate(module_name.split("."), "{}.{}".format)
    return any(getattr(sys.modules.get(name), "UNSIGNED_ROW_INDICES", False) for name in packages)


@compiler_machinery.register_pass(mutates_CFG=False, analysis_only=False)
class _UnsignedRowIndexPass(compiler_machinery.FunctionPass):  # type: ignore[misc]
    """Makes table indices unsigned, for kernels that never use a negative index.

    Numba's wraparound test on every signed index takes an eighth of the twin's time. Run the tests
    with NUMBA_BOUNDSCHECK=1 to detect a negative index.
    """

    _name = "unsigned_rows"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for expression in list(block.find_exprs("getitem")):
                array_type, index_type = state.calltypes[expression].args
                is_table = isinstance(array_type, types.Array) and isinstance(
                    array_type.dtype, types.Record
                )
                if is_table and isinstance(index_type, types.Integer):
                    # Lowering converts each argument to the type that its signature gives.
                    row_type = state.calltypes.pop(expression).return_type
                    state.calltypes[expression] = signature(row_type, array_type, types.uintp)
        return True


class _InlinedLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """The code library of a kernel that is always inlined, and so needs no machine code.

    Numba would optimise and emit it again, with all its callees, at every call depth.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()
        self._finalized = False
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = binding.Linkage.available_externally
        super()._finalize_final_module()


class EntryPipeline(compiler.CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        state = self.state
        passes = compiler.DefaultPassBuilder.define_nopython_pipeline(state)
        if has_unsigned_indices(state.func_id.modname):
            passes.add_pass_after(_UnsignedRowIndexPass, NopythonRewrites)
        passes.finalize()
        return [passes]


class KernelPipeline(EntryPipeline):
    def define_pipelines(self) -> list[Any]:
        state = self.state
        state.library = _InlinedLibrary(state.targetctx.codegen(), state.func_id.func_qualname)
        return super().define_pipelines()


def widen_integer_arguments(dispatcher: Any) -> Any:
    """Type literal and int32 arguments as int64, so that `dispatcher` compiles one overload."""
    get_template = dispatcher.get_call_template

    def get_widened_template(arguments: tuple[Any, ...], keyword_arguments: dict[str, Any]) -> Any:
        argument_types = map(unliteral, arguments)
        return get_template(
            tuple(
                types.int64 if argument_type == types.int32 else argument_type
                for argument_type in argument_types
            ),
            keyword_arguments,
        )

    dispatcher.get_call_template = get_widened_template
    return dispatcher
