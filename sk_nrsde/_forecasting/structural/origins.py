"""Run the bank of filters over the past, and describe each forecast origin to the network."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy import ndarray

from sk_nrsde._forecasting.structural.blocks import BANK, FIRST_WAVE, Block
from sk_nrsde._forecasting.structural.correction import DEVIATIONS, VOLATILITY_SIGNS, Origins
from sk_nrsde._forecasting.structural.head_features import count_features, past_covariate_features
from sk_nrsde._forecasting.structural.likelihood import first_scales
from sk_nrsde._forecasting.structural.origin_features import Pass, describe_channel, n_features
from sk_nrsde._forecasting.structural.sequences import Sequences
from sk_nrsde._forecasting.structural.structure import Structure
from sk_nrsde._kernels.cpu.kalman import ForecastRequests, run_filter


def bytes_an_origin(structure: Structure) -> int:
    """An estimate of the memory that `OriginDescriber` needs for one origin."""
    states = max(block.bounds[-1] for block in structure.blocks)
    return 4 * len(structure.channels) * (n_features(structure) + 4 * BANK) + 8 * BANK * states


class OriginDescriber:
    """Collects the `Origins` at the rising `rows` of `sequences`, one block at a time.

    `gate` is (all rows, `MEMORY_UNITS`). A unit of the memory skips the values for which it is off.
    """

    def __init__(
        self, structure: Structure, sequences: Sequences, rows: ndarray, gate: ndarray | None = None
    ) -> None:
        self.structure = structure
        self.sequences = sequences
        self.rows = rows
        self.gate = gate
        self.series = sequences.series_of(rows)
        shape = len(rows), len(structure.channels)
        self.scales = np.ones(shape)
        self.counts = np.zeros(shape)  # of the values up to each origin
        sizes = {
            "features": (n_features(structure),),
            "evidence": (BANK, 2),
            "log_variances": (BANK,),
            "volatility": (VOLATILITY_SIGNS,),
            "deviations": (DEVIATIONS,),
            "uncertainty": (),
            "doubt": (),
        }
        self._arrays = {name: np.zeros(shape + size, np.float32) for name, size in sizes.items()}
        self._count_features = count_features(structure, sequences, rows)
        self._covariate_features = past_covariate_features(sequences, rows)

    def origins(self) -> Origins:
        """The description from the blocks that have run, with no gate on the network."""
        return Origins(
            **{name: torch.from_numpy(array) for name, array in self._arrays.items()},
            count_features=torch.from_numpy(self._count_features),
            covariate_features=torch.from_numpy(self._covariate_features),
            gate=torch.empty(len(self.rows), 0),
        )

    def passes(self, covariances: bool = False, most: int | None = None) -> Iterator[Pass]:
        """Run every block, with no value to predict."""
        none = np.zeros(0, dtype=np.int64)
        return (self.run(x, none, none, none, covariances, most) for x in self.structure.blocks)

    def run(
        self,
        block: Block,
        origins: ndarray,
        rows: ndarray,
        places: ndarray,
        covariances: bool = False,
        most: int | None = None,
    ) -> Pass:
        """Filter `block`, and predict its channels at `places` in `rows` from the rising `origins`.

        With `most`, only so many of a channel's last values in each series are read.
        """
        sequences = self.sequences
        observations = sequences.observations(block.channels, most)
        requests = ForecastRequests(
            bounds=np.searchsorted(self.rows, sequences.bounds),
            rows=self.rows,
            target_bounds=np.searchsorted(origins, np.arange(len(self.rows) + 1)),
            target_rows=rows,
            target_channels=places,
        )
        system = block.bank_system()
        run = run_filter(
            system,
            sequences.times,
            sequences.inputs,
            observations,
            first_scales(self.structure.channels, block, len(sequences)),
            requests,
            covariances,
            FIRST_WAVE,
        )

        filtered = Pass(block, observations, run)
        for place, channel in enumerate(block.channels):
            description = describe_channel(
                self.structure, sequences, self.rows, filtered, system, place, self.gate
            )
            self.scales[:, channel] = description.scale
            self.counts[:, channel] = description.n_values
            for name, array in self._arrays.items():
                array[:, channel] = getattr(description, name)
        return filtered
