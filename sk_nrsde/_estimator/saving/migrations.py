"""Bring the tree of an older format up to the current one, before it is decoded."""

from collections.abc import Callable, Collection
from typing import Any

Tree = dict[str, Any]

# Each parameter that format 1 lacks, at the value that gives its behaviour.
_SINCE_FORMAT_1 = {"latent_state": "channels", "point": "mean"}


def _from_format_1(tree: Tree, parameters: Collection[str]) -> Tree:
    added = {name: value for name, value in _SINCE_FORMAT_1.items() if name in parameters}
    tree = tree | {"parameters": added | tree["parameters"]}
    if (fit := tree["fit"]) is None:
        return tree
    fit = fit | {"parameters": added | fit["parameters"]}
    if encoding := fit.get("encoding"):
        baseline = encoding["baseline"] | {"usual_level": None}
        fit["encoding"] = encoding | {"baseline": baseline}
    return tree | {"fit": fit}


_MIGRATIONS: tuple[Callable[[Tree, Collection[str]], Tree], ...] = (_from_format_1,)
FORMAT = len(_MIGRATIONS) + 1


def migrated(tree: Tree, parameters: Collection[str]) -> Tree:
    """`tree` in the current format, for an estimator that has those `parameters` today."""
    for migrate in _MIGRATIONS[tree["format"] - 1 :]:
        tree = migrate(tree, parameters)
    return tree
