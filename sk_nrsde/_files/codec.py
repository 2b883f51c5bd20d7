"""Between values and a JSON tree whose arrays lie apart. Decoding builds only listed types."""

import contextlib
import dataclasses
import math
from typing import Any

import numpy as np
from numpy import ndarray

from sk_nrsde._files.records import RECORD_NAMES, RECORDS
from sk_nrsde._files.value_types import VALUE_TYPES

Tree = dict[str, Any]
TAG = "$"


@dataclasses.dataclass
class Codec:
    """The arrays of a tree by their place in it, and likewise the objects of no listed type."""

    arrays: dict[str, ndarray] = dataclasses.field(default_factory=dict)
    objects: dict[str, object] = dataclasses.field(default_factory=dict)

    def encode(self, value: Any, place: str) -> Any:
        """`value` as what JSON can hold."""
        cls = type(value)
        if value is None or cls in (bool, int, str) or (cls is float and math.isfinite(value)):
            return value
        if cls is list:
            return [self.encode(item, f"{place}/{n}") for n, item in enumerate(value)]
        if cls is dict and all(type(key) is str and key != TAG for key in value):
            return {key: self.encode(item, f"{place}/{key}") for key, item in value.items()}
        if cls in RECORD_NAMES:
            names = getattr(cls, "_fields", None) or [x.name for x in dataclasses.fields(cls)]
            fields = {name: getattr(value, name) for name in names}
            return {TAG: RECORD_NAMES[cls], **self.encode(fields, place)}
        if isinstance(value, ndarray) and value.dtype.kind in "biuf" and value.itemsize <= 8:
            self.arrays[place] = np.array(value, value.dtype.newbyteorder("="), order="C")
            return {TAG: "array", "place": place}
        for tag, kind in VALUE_TYPES.items():
            if isinstance(value, kind.type):
                with contextlib.suppress(TypeError):  # A variety that has no parts.
                    return {TAG: tag, "parts": self.encode(kind.parts(value), place)}
        self.objects[place] = value
        return {TAG: "object", "place": place}

    def decode(self, tree: object) -> Any:
        """The value that `encode` made `tree` from."""
        if isinstance(tree, list):
            return [self.decode(item) for item in tree]
        if not isinstance(tree, dict):
            return tree
        fields = {key: self.decode(item) for key, item in tree.items() if key != TAG}
        tag = tree.get(TAG)
        if tag is None:
            return fields
        if tag == "array":
            return np.require(self.arrays[fields["place"]], requirements=["W", "E"])
        if tag == "object":
            return self.objects[fields["place"]]
        return (
            RECORDS[tag](**fields) if tag in RECORDS else VALUE_TYPES[tag].build(*fields["parts"])
        )
