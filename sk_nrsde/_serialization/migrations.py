"""Bring the tree of an older format up to the current one, before it is decoded."""

from collections.abc import Callable, Collection

from sk_nrsde._serialization.codec import Tree

# Each parameter that format 1 lacks, at the value that gives its behaviour.
_SINCE_FORMAT_1 = {
    "bounds": None,
    "distribution": "real",
    "latent_state": "channels",
    "memory": False,
    "past_covariates": None,
    "point": "mean",
    "preprocessing": None,
}
_RENAMED_SINCE_FORMAT_1 = {"encoding": "encoder", "subject": "past"}


def _from_format_1(tree: Tree, parameters: Collection[str]) -> Tree:
    added = {name: value for name, value in _SINCE_FORMAT_1.items() if name in parameters}

    def migrate(fit: Tree) -> Tree:
        if "fits" in fit:  # A classifier has one for each column of y.
            return fit | {"fits": [migrate(x) for x in fit["fits"]]}
        if encoder := fit.get("encoding"):
            baseline = encoder["baseline"] | {"usual_level": None}
            fit = fit | {"encoding": encoder | {"baseline": baseline}, "support": None}
        fit = fit | {"parameters": added | fit["parameters"], "memory": None}
        return {_RENAMED_SINCE_FORMAT_1.get(name, name): value for name, value in fit.items()}

    fit = tree["fit"] and migrate(tree["fit"])
    return tree | {"parameters": added | tree["parameters"], "fit": fit}


_MIGRATIONS: tuple[Callable[[Tree, Collection[str]], Tree], ...] = (_from_format_1,)
FORMAT = len(_MIGRATIONS) + 1


def migrated(tree: Tree, parameters: Collection[str]) -> Tree:
    """`tree` in the current format, for an estimator that has those `parameters` today."""
    for migrate in _MIGRATIONS[tree["format"] - 1 :]:
        tree = migrate(tree, parameters)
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
