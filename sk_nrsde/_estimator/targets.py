"""Check labels, targets and weights, and choose the samples to hold out."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy import ndarray
from sklearn.utils.validation import column_or_1d

from sk_nrsde.data.columns import as_floats, reordering
from sk_nrsde.data.scaling import moments


class Roster(NamedTuple):
    """The samples of X, to which y and the weights must match."""

    size: int
    ids: pd.Index | None
    noun: str  # in the plural

    def check(self, values: Any, length: int, name: str) -> None:
        """Refuse `values` of another length, or in another order."""
        if length != self.size:
            raise ValueError(
                f"X has {self.size} {self.noun}, but {name} has {length} entries. "
                f"Pass one entry of {name} for each."
            )
        check_order(values, name, self.ids)


@dataclass(frozen=True)
class TargetLayout:
    """The units and the form of the training targets."""

    mean: ndarray
    std: ndarray
    is_table: bool  # y had two axes
    names: pd.Index | None  # the columns of a DataFrame that has several

    @classmethod
    def fit(cls, y: Any, targets: ndarray) -> "TargetLayout":
        mean, std = np.array([moments(x) for x in targets.reshape(len(targets), -1).T]).T
        if isinstance(y, pd.DataFrame):  # sktime passes a lone target as a frame too.
            return cls(mean, std, len(mean) > 1, y.columns if len(mean) > 1 else None)
        return cls(mean, std, targets.ndim == 2, None)

    def in_order(self, y: Any) -> Any:
        """`y` with its columns in the training order, if it has the same names."""
        if self.names is None or not isinstance(y, pd.DataFrame):
            return y
        order = reordering(tuple(y.columns), tuple(self.names))
        return y.iloc[:, order] if order else y

    def standardize(self, targets: ndarray) -> ndarray:
        table = targets.reshape(len(targets), -1)
        if table.shape[1] != len(self.mean):
            raise ValueError(
                f"y has {table.shape[1]} targets, but warm_start=True goes on from a model of "
                f"{len(self.mean)}. Set warm_start=False."
            )
        return (table - self.mean) / np.where(self.std > 0, self.std, np.inf)

    def shaped(self, table: ndarray, ids: pd.Index | None) -> ndarray | pd.DataFrame:
        if self.names is not None:
            return pd.DataFrame(table, index=ids, columns=self.names)
        return table if self.is_table else table[:, 0]


def check_order(values: Any, name: str, ids: pd.Index | None) -> None:
    """Refuse `values` whose index shows that they are not in the order of X's series."""
    if ids is None or not isinstance(values, pd.Series | pd.DataFrame) or values.index.equals(ids):
        return
    if not ids.is_unique or list(map(str, values.index)) == list(map(str, ids)):
        return
    # After a split the two hold different ids, and only the name shows that they are ids at all.
    same_name = None not in ids.names and ids.names == values.index.names
    if same_name or set(map(str, values.index)) == set(map(str, ids)):
        raise ValueError(
            f"{name} is indexed by the ids of X in another order, but splitters and scorers pair "
            f"them by position. Before any split, align it with {name}.loc[X.index] or "
            f"from_long(..., target=). If it is in the order of X already, pass {name}.to_numpy()."
        )


def as_labels(y: Any, roster: Roster) -> ndarray:
    """One class label for each sample."""
    if y is None:
        raise ValueError("A classifier requires y to be passed, but the target y is None.")
    if hasattr(y, "detach"):
        y = y.detach().cpu().numpy()
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:  # As sktime's evaluate passes it.
        y = y.iloc[:, 0]
    # As objects, so that numpy does not turn a NaN among words into the word "nan".
    labels = np.array(y, dtype=object) if isinstance(y, list | tuple) else np.asarray(y)
    if pd.isna(labels).any():
        raise ValueError(f"y contains NaN or None. Drop the {roster.noun} that have no label.")
    labels = column_or_1d(labels, warn=True)
    roster.check(y, len(labels), "y")
    if labels.dtype == object and not all(isinstance(label, str) for label in labels):
        labels = pd.Series(labels).infer_objects().to_numpy()
        if labels.dtype == object:
            kinds = sorted({type(label).__name__ for label in labels})
            raise ValueError(
                f"Unknown label type: y holds {kinds}. Use all strings or all numbers."
            )
    if labels.dtype.kind == "f" and not (np.isfinite(labels) & (labels == labels.round())).all():
        raise ValueError(
            "Unknown label type: y is continuous or infinite, and a classifier needs classes. "
            "Bin y, or pass y.astype(str) if its values are labels."
        )
    return labels


def as_targets(y: Any, roster: Roster) -> ndarray:
    """One number, or one row of numbers, for each sample."""
    if y is None:
        raise ValueError("A regressor requires y to be passed, but the target y is None.")
    try:
        targets = as_floats(y, "y")
    except ValueError as error:
        raise ValueError(
            "A regressor needs real numbers as y, in rows of one length. For labels, use a "
            f"classifier. {str(error).partition('. ')[0]}."
        ) from error
    if targets.ndim not in (1, 2) or targets.shape[1:] == (0,):
        raise ValueError(f"y must be (series,) or (series, targets); got {targets.shape}.")
    roster.check(y, len(targets), "y")
    if len(bad := np.argwhere(~np.isfinite(targets))):
        raise ValueError(
            f"y contains NaN or infinity, first at position {bad[0, 0]}. "
            f"Drop the {roster.noun} that have no target."
        )
    return targets


def as_weights(sample_weight: Any, roster: Roster) -> ndarray:
    """One weight for each sample, relative to the largest."""
    if sample_weight is None:
        return np.ones(roster.size)
    weights = as_floats(sample_weight, "sample_weight")
    if weights.ndim == 0:
        weights = np.full(roster.size, weights)
    if weights.ndim != 1:
        raise ValueError(f"sample_weight must hold one number per sample; got {weights.shape}.")
    roster.check(sample_weight, len(weights), "sample_weight")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("sample_weight has a negative, infinite or NaN entry. Use weights >= 0.")
    check_some_weight(weights)
    return weights / weights.max()


def check_some_weight(weights: ndarray) -> None:
    """Refuse weights that leave nothing to learn from."""
    if not weights.any():
        raise ValueError("Every sample has weight zero. Give at least one a positive weight.")


def class_weights(class_weight: Any, classes: ndarray, totals: ndarray) -> ndarray:
    """The weight of each class. `totals` is the sum of its sample weights."""
    if not isinstance(class_weight, Mapping):
        balanced = np.divide(1, totals, out=np.zeros(len(classes)), where=totals > 0)
        return balanced if class_weight == "balanced" else np.ones(len(classes))
    labels = classes.tolist()
    unknown = [key for key in class_weight if key not in labels]
    # A training fold may lack a class. But with a label left over too, the key is a mistake.
    if unknown and any(label not in class_weight for label in labels):
        raise ValueError(
            f"class_weight has the keys {unknown}, but the labels of y are {labels}. "
            "Use the labels as keys."
        )
    return np.array([class_weight.get(label, 1) for label in labels], dtype=np.float64)


def hold_out(strata: ndarray, fraction: float, rng: np.random.Generator) -> ndarray:
    """Mark about `fraction` of each stratum for validation, but never its last member.

    sklearn's stratified splitters refuse a class of one, or more classes than held-out series.
    """
    order = rng.permutation(len(strata))
    groups = pd.Series(order).groupby(strata[order])
    rank, size = groups.cumcount().to_numpy(), groups.transform("size").to_numpy()
    spare = np.flatnonzero(rank < size - 1)
    if not len(spare):
        raise ValueError(
            "Nothing can be held out for validation: there is one sample, or one of each class. "
            "Set early_stopping=False, and use no callback that reads validation data."
        )
    first = spare[np.argsort((rank[spare] + 0.5) / size[spare], kind="stable")]
    held = np.zeros(len(strata), dtype=bool)
    held[order[first[: max(round(fraction * len(strata)), 1)]]] = True
    return held
