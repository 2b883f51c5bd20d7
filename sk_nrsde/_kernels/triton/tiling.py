"""How a network is laid out in a program's registers."""

from typing import NamedTuple

MOST_STAGES = 4
MOST_TILE_BYTES = 2**16  # A quarter of the registers of a multiprocessor.
_USUAL_TILE_BYTES = 2**15
_BYTES_A_WARP = 2**12
# Training waits for one step after another, so its rows spread over as many multiprocessors as
# they can. Prediction has rows to spare, which share the loads of the weights.
_TRAINING_ROWS = 1
_PREDICTION_ROWS = 4
_INTERPRETED_ROWS = 64  # The interpreter runs one program after another, in Python.


def _padded(size: int) -> int:
    return max(1 << (size - 1).bit_length(), 2)


class Sizes(NamedTuple):
    """The sizes of a network, and of its numbers in bytes."""

    hidden: int
    width: int
    depth: int
    channels: int
    itemsize: int

    @classmethod
    def of_a_cell(cls, hidden: int, itemsize: int) -> "Sizes":
        """The sizes of a GRU cell, each of whose parts is one square layer."""
        return cls(hidden, width=hidden, depth=1, channels=1, itemsize=itemsize)

    @property
    def tile_bytes(self) -> int:
        """The bytes of the largest matrix that a program must hold whole."""
        hidden = _padded(self.hidden)
        width = _padded(self.width)
        return self.itemsize * width * max(hidden, width if self.depth > 1 else 0)

    def cell_constants(self, training: bool, interpreted: bool) -> dict[str, int]:
        """What a cell's kernels are compiled for."""
        constants = self.network_constants(training, interpreted)
        shared = {name: constants[name] for name in ("HIDDEN", "ROWS", "num_warps", "num_stages")}
        return shared | {"TILE": constants["HIDDEN_TILE"]}

    def network_constants(self, training: bool, interpreted: bool) -> dict[str, int]:
        """What an MLP's kernels are compiled for. Rounding must not depend on the batch."""
        hidden = _padded(self.hidden)
        width = _padded(self.width)
        column = self.itemsize * hidden * width
        together = min(max(_USUAL_TILE_BYTES // column, 1), 1 << (self.channels - 1).bit_length())
        tile = max(self.tile_bytes, together * column)
        rows = _TRAINING_ROWS if training or tile > _USUAL_TILE_BYTES else _PREDICTION_ROWS
        return {
            "HIDDEN": self.hidden,
            "WIDTH": self.width,
            "DEPTH": self.depth,
            "CHANNELS": self.channels,
            "HIDDEN_TILE": hidden,
            "WIDTH_TILE": width,
            "CHANNEL_TILE": together,
            "ROWS": _INTERPRETED_ROWS if interpreted else rows,
            "num_warps": max(tile // _BYTES_A_WARP, 1),
            "num_stages": 1,
        }
