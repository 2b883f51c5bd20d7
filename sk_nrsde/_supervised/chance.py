"""Warn of a classifier that has learned nothing but how common each class is."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from sk_nrsde._linear_memory.linear_memory import LinearMemory
from sk_nrsde._supervised.tasks import Targets
from sk_nrsde._training.net import Net

# The share of the prior's loss that counts as chance. Any model gains a little on what it has seen.
_ON_NEW_SAMPLES = 0.98
_ON_SEEN_SAMPLES = 0.95
_LEAST_SAMPLES = 40  # With fewer, a good head often looks like chance in cross-validation.
_LEAST_EPOCHS = 5  # With fewer of both, the training loss is mostly that of the initial weights.


def warn_if_at_chance(
    net: Net, memory: LinearMemory | None, trained: Targets, validated: Targets
) -> None:
    """Losses on samples that a part has not seen decide, and without any its training loss does."""
    if len(np.unique(trained.values)) < 2:
        return
    shares = {}
    has_many = len(trained.weight) >= _LEAST_SAMPLES
    smoothing = float(net.criterion_.label_smoothing)
    last = net.history[-1]
    if "valid_loss" in last:
        stopper = dict(net.callbacks_).get("stop_early")
        kept = stopper.dynamic_threshold_ if stopper else last["valid_loss"]
        shares["validation loss"] = kept / _loss_of_prior(trained, validated, smoothing)
    if memory and has_many:
        shares["linear memory's cross-validated error"] = memory.unexplained
    limit = _ON_NEW_SAMPLES if shares else _ON_SEEN_SAMPLES
    if not shares and not memory and (has_many or len(net.history) >= _LEAST_EPOCHS):
        shares["training loss"] = last["train_loss"] / _loss_of_prior(trained, trained, smoothing)
    if shares and min(shares.values()) > limit:
        found = " and ".join(f"its {name} is {x:.0%}" for name, x in shares.items())
        warnings.warn(
            f"The classifier has not beaten the class prior: {found} of that of guessing by the "
            "classes' shares, so its predictions may be at chance. Check that y belongs to X, and "
            "try more epochs, a lower p or another lr.",
            ConvergenceWarning,
            stacklevel=5,
        )


def _loss_of_prior(trained: Targets, scored: Targets, smoothing: float) -> float:
    each = (1 - smoothing) * trained.baseline[scored.values] + smoothing * trained.baseline.mean()
    return -float(np.average(each, weights=scored.weight))
