"""Bring the tree of an older format up to the current one, before it is decoded.

Only this folder knows what an older format held.
"""

from collections.abc import Collection

from sk_nrsde._files.codec import Codec, Tree
from sk_nrsde._files.format_1 import from_format_1
from sk_nrsde._files.format_2 import from_format_2

_MIGRATIONS = (from_format_1, from_format_2)
FORMAT = len(_MIGRATIONS) + 1


def migrated(tree: Tree, codec: Codec, parameters: Collection[str]) -> Tree:
    """`tree` in the current format, for an estimator that has those `parameters` today.

    Any new arrays are added to `codec`.
    """
    for migrate in _MIGRATIONS[tree["format"] - 1 :]:
        tree = migrate(tree, codec, parameters)
    return tree


def check_format(version: object, what: str) -> None:
    """Refuse a state that this release cannot read."""
    if not isinstance(version, int) or version < 1:
        raise ValueError(f"{what} has no format version that sk_nrsde knows; got {version!r}.")
    if version > FORMAT:
        raise ValueError(
            f"{what} has format {version}, from a newer sk_nrsde, and this one reads up to "
            f"{FORMAT}. Upgrade sk_nrsde."
        )
