"""The fields that are built on a GRU."""

import torch
from torch import Tensor, nn

from sk_nrsde.nn.fields import LayeredField, ODEField, seeded, seeded_linear


class GRUODEField(LayeredField):
    """The field of GRU-ODE, ``(1 - keep) * (candidate - z) dt``.

    The GRU reads ``u`` through `depth` ReLU layers, or directly with ``depth=0``. The other
    parameters are as in `CDEField`.
    """

    driver = "time"

    def __init__(
        self,
        hidden_size: int,
        *,
        width: int = 64,
        depth: int = 2,
        inputs: int = 0,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__(1, hidden_size, inputs)
        self._add_layers(inputs, width, depth if inputs else 0, generator)
        reads = hidden_size + (width if self.depth else inputs)
        self.gates = seeded_linear(reads, 2 * hidden_size, generator)
        self.candidate = seeded_linear(reads, hidden_size, generator)

    def forward(self, z: Tensor, u: Tensor, dx: Tensor) -> Tensor:
        """Return the change of `z` (batch, hidden) in the time `dx` (batch, 1)."""
        x = self._through_layers(u)
        reset, keep = self.gates(torch.cat([z, x], dim=-1)).sigmoid().chunk(2, dim=-1)
        candidate = self.candidate(torch.cat([reset * z, x], dim=-1)).tanh()
        # The true solution never passes the candidate, and steps that do so grow without bound.
        return ((1 - keep) * dx).clamp(max=1) * (candidate - z)


class GRUSDEField(GRUODEField):
    """A `GRUODEField` as the drift, with the diagonal diffusion ``sigmoid(W [z, u])``.

    The drift pulls each unit towards a value between -1 and 1, and the diffusion is below 1. So no
    path can run away. The cell reads ``u`` directly.
    """

    noise_type = "diagonal"

    def __init__(
        self, hidden_size: int, *, inputs: int, generator: torch.Generator | None = None
    ) -> None:
        super().__init__(hidden_size, depth=0, inputs=inputs, generator=generator)
        self.noise_size = hidden_size
        self.noisiness = seeded_linear(hidden_size + inputs, hidden_size, generator)

    def diffusion(self, z: Tensor, u: Tensor, t: Tensor) -> Tensor:
        """The (batch, hidden) factors on the noise."""
        return self.noisiness(torch.cat([z, u], dim=-1)).sigmoid()


class ODERNNField(ODEField):
    """ODE-RNN: ``tanh(MLP(z)) dt`` between observations, and a GRU cell that reads ``u`` at each.

    Its parameters are as in `CDEField`.
    """

    driver = "observations"

    def __init__(
        self,
        hidden_size: int,
        *,
        inputs: int,
        width: int = 64,
        depth: int = 2,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__(hidden_size, width=width, depth=depth, generator=generator)
        self.channels = 2
        self.inputs = inputs
        cell = nn.GRUCell(inputs, hidden_size, device="meta")
        self.cell = seeded(cell, hidden_size**-0.5, generator)

    def matrix(self, z: Tensor, u: Tensor) -> Tensor:
        """The drift, which reads no data, as (batch, 1, hidden)."""
        return super().matrix(z, u[:, :0])

    def jump(self, z: Tensor, u: Tensor, dx: Tensor) -> Tensor:
        """Return the change of `z` at the end of a step that holds ``dx[:, 1]`` observations."""
        return (self.cell(u, z) - z) * dx[:, 1:]
