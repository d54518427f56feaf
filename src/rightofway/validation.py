"""Validation of settings against their type annotations, by msgspec.

Declare a range as `Annotated[int, Meta(ge=1, le=32)]` and choices as a `Literal`. Each error names
the setting, its value and the allowed values.
"""

from collections.abc import Sequence
from dataclasses import fields
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import msgspec
from msgspec import Meta, inspect

from rightofway.errors import InputError

MAX_INT64 = 2**63 - 1

Share = Annotated[float, Meta(ge=0, le=1)]
Seed = Annotated[int, Meta(ge=0, le=2**31 - 1)]

_TYPE_DESCRIPTIONS: dict[type, str] = {
    inspect.BoolType: "true or false",
    inspect.IntType: "an integer",
    inspect.FloatType: "a number",
    inspect.StrType: "a string",
    inspect.DictType: "a table",
    inspect.CustomType: "a path",
}


class Validated:
    """Base of a settings dataclass, which validates every field on construction.

    A subclass checks constraints between fields in `__post_init__`, after calling this one.
    """

    def __post_init__(self) -> None:
        cls: type = type(self)
        for name, annotation in _get_field_types(cls).items():
            object.__setattr__(self, name, validate_value(name, getattr(self, name), annotation))


def validate_value(name: str, value: Any, annotation: Any) -> Any:
    """Return `value` as the annotated type: a list becomes a tuple, a NumPy scalar a Python one.

    Raises:
        InputError: `value` does not satisfy `annotation`. The message calls it `name`.
    """
    builtin = _convert_to_builtin(value)
    try:
        converted = msgspec.convert(builtin, annotation, dec_hook=lambda cls, raw: cls(raw))
    except msgspec.ValidationError:
        allowed = _describe_type(inspect.type_info(annotation))
        raise InputError(f"{name} is {value!r}: it must be {allowed}") from None
    # An integer given for a float stays one, so that files show it as it was given.
    return builtin if isinstance(builtin, int) else converted


def format_choices(choices: Sequence[object]) -> str:
    """Return `choices` as in "'a', 'b' or 'c'"."""
    *others, last = map(repr, choices)
    return f"{', '.join(others)} or {last}" if others else last


@cache
def _get_field_types(cls: Any) -> dict[str, Any]:
    annotations = get_type_hints(cls, include_extras=True)
    return {field.name: annotations[field.name] for field in fields(cls)}


def _convert_to_builtin(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_convert_to_builtin(item) for item in value]
    if isinstance(value, Real) and not isinstance(value, bool):
        return int(value) if isinstance(value, Integral) else float(value)
    return str(value) if isinstance(value, Path) else value


def _describe_type(info: inspect.Type) -> str:
    match info:
        case inspect.UnionType(types=types):
            return " or ".join(
                _describe_type(member)
                for member in types
                if not isinstance(member, inspect.NoneType)
            )
        case inspect.LiteralType(values=values):
            return format_choices(values)
        case inspect.VarTupleType(item_type=item_type, min_length=minimum, max_length=maximum):
            length = f"{minimum or 0} to {maximum} items" if maximum else "items"
            return f"a list of {length}, each {_describe_type(item_type)}"
        case inspect.TupleType(item_types=item_types):
            items = " or ".join(dict.fromkeys(map(_describe_type, item_types)))
            return f"a list of {len(item_types)} items, each {items}"
        case inspect.IntType() | inspect.FloatType():
            return f"{_TYPE_DESCRIPTIONS[type(info)]} {_describe_bounds(info)}".strip()
    return _TYPE_DESCRIPTIONS.get(type(info), "of its declared type")


def _describe_bounds(info: inspect.IntType | inspect.FloatType) -> str:
    if info.ge is not None and info.le is not None:
        return f"from {info.ge} to {info.le}"
    bounds = {"above": info.gt, "at least": info.ge, "below": info.lt, "at most": info.le}
    return " and ".join(f"{word} {bound}" for word, bound in bounds.items() if bound is not None)
