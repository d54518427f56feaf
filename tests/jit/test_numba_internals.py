"""Each private part of Numba that `rightofway.jit` uses still has its effect.

`test_kernel_cache.py` covers `_cache`, `_reduce` and `_rebuild`. Raise Numba's upper bound only
when both files pass.
"""

import sys

import numba
import numpy as np
import pytest

from rightofway.jit.decorators import get_unchecked_overload, jit_entry, jit_kernel
from rightofway.jit.records import define_record

ROWS = np.array([(1.0,), (2.0,)], define_record(value="f8"))


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RIGHTOFWAY_CACHE", str(tmp_path))


def read_row(rows, index):
    return rows[index].value


def get_llvm(dispatcher):
    return dispatcher.inspect_llvm(dispatcher.signatures[0])


@pytest.mark.parametrize("is_unsigned", [False, True])
def test_the_pass_removes_the_test_for_a_negative_row_index(is_unsigned, monkeypatch):
    monkeypatch.setattr(sys.modules[__name__], "UNSIGNED_ROW_INDICES", is_unsigned, raising=False)
    dispatcher = jit_entry(read_row)
    assert dispatcher(ROWS, 1) == 2.0
    has_sign_test = any(text in get_llvm(dispatcher) for text in ("icmp slt i64", "ashr i64"))
    assert has_sign_test != is_unsigned


def test_kernels_are_compiled_without_the_reference_counting_runtime():
    with pytest.raises(Exception, match="NRT required but not enabled"):
        jit_entry(lambda size: np.zeros(size).sum())(3)


def test_an_inner_kernel_is_compiled_once_for_all_integers_and_gets_no_machine_code():
    @jit_kernel
    def add_one(value):
        return value + 1

    @jit_entry
    def sum_calls(values):
        return add_one(1) + add_one(2) + add_one(values[0])

    assert sum_calls(np.array([4], np.int32)) == 10
    assert add_one.signatures == [(numba.int64,)]
    assert "define available_externally" in get_llvm(add_one)


def test_an_unchecked_overload_gives_the_same_result():
    assert get_unchecked_overload(jit_entry(read_row), ROWS, 0)(ROWS, 1) == 2.0
