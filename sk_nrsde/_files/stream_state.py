"""What a pickle of a stream holds: its model, and its other attributes as a tree."""

import sys
from types import ModuleType
from typing import Any

from sk_nrsde._files.codec import Codec, Tree
from sk_nrsde._files.migrations import FORMAT, check_format
from sk_nrsde._files.records import RECORDS

# In format 2 a stream pickled its attributes as they were, and so named their classes' modules.
_MOVED_SINCE_FORMAT_2 = {
    ("sk_nrsde._data.live_rows", "Moment"): "moment",
    ("sk_nrsde._preprocessing.memory.bank", "Carried"): "memory state",
}


def stream_state(model: object, attributes: Tree) -> Tree:
    """The state to pickle. The model pickles and migrates itself."""
    codec = Codec()
    tree = codec.encode(attributes, "stream")
    return {
        "format": FORMAT,
        "model": model,
        "attributes": tree,
        "arrays": codec.arrays,
        "objects": codec.objects,
    }


def stream_parts(state: Tree) -> tuple[Any, Tree]:
    """The model and the other attributes, from the state of any format."""
    if "format" not in state:
        attributes = {name: value for name, value in state.items() if name != "_model"}
        return state["_model"], attributes
    check_format(state["format"], "This pickle of a stream")
    return state["model"], Codec(state["arrays"], state["objects"]).decode(state["attributes"])


def alias_moved_classes() -> None:
    """Let pickle find the records of a stream of format 2 where they were then."""
    for (module_name, class_name), record_name in _MOVED_SINCE_FORMAT_2.items():
        module = sys.modules.setdefault(module_name, ModuleType(module_name))
        setattr(module, class_name, RECORDS[record_name])
