"""From format 1, of release 0.1.0, to format 2."""

from collections.abc import Collection

from sk_nrsde._files.codec import Codec, Tree

# Each parameter that format 1 lacks, at the value that gives its behaviour.
_NEW_PARAMETERS = {
    "bounds": None,
    "distribution": "real",
    "latent_state": "channels",
    "memory": False,
    "past_covariates": None,
    "point": "mean",
    "preprocessing": None,
}
_RENAMED = {"encoding": "encoder", "subject": "past"}


def from_format_1(tree: Tree, codec: Codec, parameters: Collection[str]) -> Tree:
    """Migrate the state of an estimator that has those `parameters` today."""
    added = {name: value for name, value in _NEW_PARAMETERS.items() if name in parameters}
    fit = tree["fit"] and _migrated_fit(tree["fit"], added)
    return tree | {"parameters": added | tree["parameters"], "fit": fit}


def _migrated_fit(fit: Tree, added: Tree) -> Tree:
    if "fits" in fit:  # A classifier has one for each column of y.
        return fit | {"fits": [_migrated_fit(x, added) for x in fit["fits"]]}
    fit = {_RENAMED.get(name, name): value for name, value in fit.items()}
    return fit | {"parameters": added | fit["parameters"], "memory": None}
