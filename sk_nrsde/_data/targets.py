"""Check that targets and weights match the samples."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy import ndarray

from sk_nrsde._data.columns import as_floats


class SampleIndex(NamedTuple):
    """The samples of X, to which y and the weights must match."""

    size: int
    ids: pd.Index | None
    noun: str  # in the plural

    def check(self, values: object, length: int, name: str) -> None:
        """Refuse `values` of another length, or in another order."""
        if length != self.size:
            raise ValueError(
                f"X has {self.size} {self.noun}, but {name} has {length} entries. "
                f"Pass one entry of {name} for each."
            )
        check_order(values, name, self.ids)


def check_order(values: object, name: str, ids: pd.Index | None) -> None:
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


def as_weights(sample_weight: object, index: SampleIndex) -> ndarray:
    """One weight for each sample, relative to the largest."""
    if sample_weight is None:
        return np.ones(index.size)
    weights = as_floats(sample_weight, "sample_weight")
    if weights.ndim == 0:
        weights = np.full(index.size, weights)
    if weights.ndim != 1:
        raise ValueError(f"sample_weight must hold one number per sample; got {weights.shape}.")
    index.check(sample_weight, len(weights), "sample_weight")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("sample_weight has a negative, infinite or NaN entry. Use weights >= 0.")
    check_some_weight(weights)
    return weights / weights.max()


def check_some_weight(weights: ndarray) -> None:
    """Refuse weights that leave nothing to learn from."""
    if not weights.any():
        raise ValueError("Every sample has weight zero. Give at least one a positive weight.")
