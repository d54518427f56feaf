"""The keys under which the fields of a dataclass or named tuple are stored."""

from collections.abc import Mapping
from inspect import signature
from typing import Any


class Schema[T]:
    """Converts between instances of `record_class` and JSON objects with declared keys.

    Each positional key stores the field of the same name. After renaming a field, keep its key by
    passing `key="new_field_name"`.

    Raises:
        TypeError: The keys do not cover exactly the fields of `record_class`.
    """

    def __init__(self, record_class: type[T], /, *keys: str, **fields_by_key: str) -> None:
        self.record_class = record_class
        self.fields_by_key = {key: key for key in keys} | fields_by_key
        if unmatched := set(self.fields_by_key.values()) ^ set(signature(record_class).parameters):
            raise TypeError(
                f"the schema and the fields of {record_class.__name__} differ in "
                f"{', '.join(sorted(unmatched))}; declare one stored key for each field"
            )

    def encode(self, record: T) -> dict[str, Any]:
        return {key: getattr(record, name) for key, name in self.fields_by_key.items()}

    def decode(self, stored: Mapping[str, Any]) -> T:
        """Missing keys take their defaults, and an undeclared key raises KeyError."""
        return self.record_class(**{self.fields_by_key[key]: stored[key] for key in stored})
