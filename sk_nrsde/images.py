"""A classifier of images."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

from numpy import ndarray
from scipy.special import softmax
from sklearn.utils import Tags
from torch import nn

from sk_nrsde._base.estimator import COMMON_ATTRIBUTES
from sk_nrsde._base.parameters import (
    SHARE,
    Constraint,
    documented,
    integer,
    parameter,
    redeclared,
    settings_of,
)
from sk_nrsde._base.sklearn_adapter import BaseEstimator, ClassifierMixin
from sk_nrsde._data.argument_types import Data
from sk_nrsde._supervised.classifier import Classifier
from sk_nrsde._supervised.families import ODE, SDE
from sk_nrsde._supervised.images.image_input import ImageSettings, image_input
from sk_nrsde._supervised.inputs import Given, Input
from sk_nrsde._supervised.supervised import Supervised, sde_solver
from sk_nrsde.nn.solvers import Solver

__all__ = ["NeuralDEImageClassifier"]

_WIDTHS = Constraint(
    lambda x: isinstance(x, list | tuple) and len(x) > 0 and all(map(integer(1).allows, x)),
    "a tuple of integers >= 1",
)
_MODULE = Constraint(lambda x: isinstance(x, nn.Module), "a torch module")
_AXIS = Constraint(lambda x: integer(-1).allows(x) and x in (1, -1, 3), "1, -1")


@documented(attributes=COMMON_ATTRIBUTES)
@dataclass(kw_only=True, repr=False, eq=False)
class NeuralDEImageClassifier(Classifier, ClassifierMixin, BaseEstimator):
    """Classify images with convolutional features and a neural ODE or SDE.

    A linear map of the features is the initial state. For the time `duration` it follows
    ``dz = gate * (f(z, t) dt + g dW)``, and a linear head reads where it ends. The gate is NRSDE
    dropout. The estimator scales the pixels and encodes the labels itself.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    classes_ : ndarray
        The labels, in the order of `predict_proba`'s columns.
    n_features_in_ : int
        The channels, or the columns of a 2D table.
    {attributes}
    engine_ : str
        The engine that ran: ``"fused"``, ``"torch"`` or ``"torchsde"``.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sk_nrsde import NeuralDEImageClassifier
    >>> digits = load_digits()
    >>> X, y = digits.images, digits.target
    >>> classifier = NeuralDEImageClassifier(max_epochs=5, random_state=0).fit(X[:1000], y[:1000])
    >>> classifier.score(X[1000:], y[1000:]) > 0.9
    True
    """

    solver: Solver = sde_solver()
    max_epochs: int | Literal["auto"] = redeclared(
        Supervised,
        "max_epochs",
        doc="The passes over the training set. 'auto' is enough for 500 updates, and at least 20.",
    )
    batch_size: int = redeclared(Supervised, "batch_size", 64)
    noise: Literal["additive", "multiplicative"] | None = parameter(
        None,
        "None is an ODE. An SDE adds sigma(t) dW, or sigma(t) z dW, in the Ito sense.",
        fixed=True,
    )
    duration: float = parameter(1.0, "The time T for which the equation is solved.", fixed=True)
    step_size: float = parameter(0.1, "The longest step, in the units of duration.", fixed=True)
    conv_channels: Sequence[int] = parameter(
        (16, 32, 64),
        """The channels of each convolutional block. A block is a 3 x 3 convolution, a 2 x 2
        maximum, batch normalisation and a ReLU.""",
        _WIDTHS,
        fixed=True,
    )
    backbone: nn.Module | None = parameter(
        None,
        """Replaces the convolutional blocks. It gets standardised (batch, channels, height, width)
        images and returns features of any shape. A copy is trained, from its present weights.""",
        _MODULE,
        fixed=True,
    )
    crop: float = parameter(
        0.1,
        """In training, crop each image at a random offset, of up to this share of each side. Edge
        pixels fill the gap.""",
        SHARE,
    )
    flip: bool = parameter(
        False, "In training, mirror half of the images: good for photos, bad for writing."
    )
    channel_axis: int | Literal["auto"] = parameter(
        "auto",
        """The axis of a 4D X that holds the channels. 'auto' takes whichever of the two has at most
        4 entries, and refuses X if both or neither have.""",
        _AXIS,
    )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def fit(self, X: Data, y: Data, sample_weight: Data | None = None) -> Self:
        """Train on labelled images.

        Parameters
        ----------
        X : array, tensor, DataFrame or list of images
            Integers or floats, on any scale, as (images, height, width) or with an axis of channels
            second or last. The rows of a 2D table are read as square grey images.
        y : array-like of shape (images,)
        sample_weight : array-like of shape (images,), optional
            An image of weight 0 is left out altogether.

        Returns
        -------
        self
        """
        self._train(self._input(), Given(X, y, sample_weight))
        return self

    def predict_proba(self, X: Data) -> ndarray:
        """Return each image's class probabilities, as (images, classes) in `classes_` order."""
        return softmax(self._predictor("predict_proba")(X), axis=1)

    def predict(self, X: Data) -> ndarray:
        """Return each image's most probable label."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _input(self) -> Input:
        settings = settings_of(ImageSettings, vars(self))
        return image_input(settings, self._family, type(self).__name__)

    @property
    def _family(self) -> ODE | SDE:
        return SDE(self.noise) if self.noise else ODE()
