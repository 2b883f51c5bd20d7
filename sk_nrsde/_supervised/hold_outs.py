"""Which samples a part of a model does not see, so that its answers on them can be trusted."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy import ndarray

from sk_nrsde._supervised.tasks import Targets


@dataclass(frozen=True)
class HoldOuts:
    """An order of the groups of samples, in which every stretch is a fair sample of the strata.

    Every hold-out is such a stretch, so a group is never on both sides of one. Within a stratum,
    neighbours stay together: windows of one recording usually follow one another, and a model that
    only recognises the recording would otherwise seem to predict well.
    """

    groups: ndarray  # of each sample, numbered from 0
    strata: ndarray  # of each group
    ranks: ndarray  # each group's position in the order

    @classmethod
    def of(cls, targets: Targets, rng: np.random.Generator) -> "HoldOuts":
        """Order the groups of `targets`. A group counts as the rarest stratum among its samples."""
        groups = pd.factorize(targets.groups)[0]
        _, codes, counts = np.unique(targets.strata, return_inverse=True, return_counts=True)
        rarity = np.argsort(np.argsort(counts, kind="stable"))[codes]
        strata = pd.Series(rarity).groupby(groups).min()
        alike = strata.groupby(strata)
        shift = rng.random(alike.ngroups)[alike.ngroup()]  # So that small strata are spread out.
        places = (alike.cumcount() + shift) / alike.transform("size")
        return cls(groups, strata.to_numpy(), np.argsort(np.argsort(places.to_numpy())))

    def folds(self, count: int) -> ndarray:
        """Each sample's fold. A lone series with targets per time is cut along its time."""
        if len(self.ranks) == 1:
            return count * np.arange(len(self.groups)) // len(self.groups)
        return (count * self.ranks // len(self.ranks))[self.groups]

    def stretches(self, count: int, fraction: float) -> list[ndarray]:
        """Mark `count` sets of samples, each with `fraction` of the groups, as far apart as can be.

        No set takes all of a stratum, so it may be empty.
        """
        sizes = np.bincount(self.strata)
        order = np.argsort(self.ranks)
        spare = order[sizes[self.strata[order]] > 1]
        size = min(max(round(fraction * len(order)), 1), len(spare))
        marks = []
        for start in np.linspace(len(spare) - size, 0, count).round().astype(np.int64):
            chosen = pd.Series(self.strata[spare], spare).iloc[start : start + size]
            leaves_one = chosen.groupby(chosen).cumcount() < sizes[chosen] - 1
            marks.append(np.isin(self.groups, chosen.index[leaves_one]))
        return marks
