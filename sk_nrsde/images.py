"""A classifier of images."""

from dataclasses import dataclass
from typing import Any, Self

from numpy import ndarray
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sk_nrsde._estimator.declaring import document_parameters
from sk_nrsde._estimator.labels import LabelLearner
from sk_nrsde._estimator.pixels import ImageEstimator
from sk_nrsde._estimator.saving.kinds import SavedLearner

__all__ = ["NeuralDEImageClassifier"]


@document_parameters
@dataclass(kw_only=True, repr=False, eq=False)
class NeuralDEImageClassifier(
    ImageEstimator, LabelLearner, SavedLearner, ClassifierMixin, BaseEstimator
):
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
    net_ : skorch.NeuralNet
        The trained net. Its torch model is ``net_.module_``.
    history_ : skorch.history.History
        A row per epoch, as in ``history_[:, "train_loss"]``.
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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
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
        images, layout = self._read_for_fit(X)
        self._fit_labels(images, layout, self._roster(X, len(images)), y, sample_weight)
        return self

    def predict_proba(self, X: Any) -> ndarray:
        """Return each image's class probabilities, as (images, classes) in `classes_` order."""
        check_is_fitted(self)
        return softmax(self._outputs(self._read(X)), axis=1)

    def predict(self, X: Any) -> ndarray:
        """Return each image's most probable label."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]
