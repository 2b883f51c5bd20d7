"""The registry of the classes that a saved state may hold.

A class goes by the name that it registers, so it may move or be renamed. That name and the class's
fields are part of the format: to change one, add a step to `migrations`.
"""

from collections.abc import Callable
from typing import TypeVar

_Class = TypeVar("_Class", bound=type)

RECORDS: dict[str, type] = {}
RECORD_NAMES: dict[type, str] = {}


def record(name: str) -> Callable[[_Class], _Class]:
    """Register a dataclass or a named tuple, which files then hold under `name`."""

    def register(cls: _Class) -> _Class:
        taken = RECORDS.get(name, cls)
        # A module that is reloaded registers its classes again.
        if (taken.__module__, taken.__name__) != (cls.__module__, cls.__name__):
            raise ValueError(f"The record name {name!r} belongs to {taken.__name__} already.")
        RECORDS[name] = cls
        RECORD_NAMES[cls] = name
        return cls

    return register
