"""The units and the form of a regressor's targets."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy import ndarray

from sk_nrsde._data.scaling import moments
from sk_nrsde._data.tables.foreign import as_pandas
from sk_nrsde._data.tables.names import reordering
from sk_nrsde._files.records import record


@record("target layout")
@dataclass(frozen=True)
class TargetLayout:
    """The units and the form of the training targets."""

    mean: ndarray
    std: ndarray
    is_table: bool  # y had two axes
    names: pd.Index | None  # the columns of a DataFrame that has several

    @classmethod
    def fit(cls, y: object, targets: ndarray) -> "TargetLayout":
        mean, std = np.array([moments(x) for x in targets.reshape(len(targets), -1).T]).T
        y = as_pandas(y)
        if isinstance(y, pd.DataFrame):  # sktime passes a lone target as a frame too.
            return cls(mean, std, len(mean) > 1, y.columns if len(mean) > 1 else None)
        return cls(mean, std, targets.ndim == 2, None)

    def in_order(self, y: object) -> object:
        """`y` with its columns in the training order, if it has the same names."""
        table = as_pandas(y)
        if self.names is None or not isinstance(table, pd.DataFrame):
            return y
        order = reordering(tuple(table.columns), tuple(self.names))
        if not order:
            return y
        return (
            table.iloc[:, order] if isinstance(y, pd.DataFrame) else table.iloc[:, order].to_numpy()
        )

    def standardize(self, targets: ndarray) -> ndarray:
        table = targets.reshape(len(targets), -1)
        if table.shape[1] != len(self.mean):
            raise ValueError(
                f"y has {table.shape[1]} targets, but warm_start=True goes on from a model of "
                f"{len(self.mean)}. Set warm_start=False."
            )
        return (table - self.mean) / np.where(self.std > 0, self.std, np.inf)

    def restored(self, outputs: ndarray) -> ndarray:
        """Take (..., targets) outputs to the targets' units."""
        return outputs * self.std + self.mean

    def shaped(self, table: ndarray, ids: pd.Index | None) -> ndarray | pd.DataFrame:
        if self.names is not None:
            return pd.DataFrame(table, index=ids, columns=self.names)
        return table if self.is_table else table[:, 0]
