"""A network whose only randomness is its dropout, trained to have the law of some data."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from sk_nrsde.nn._draws import FreshDraws
from sk_nrsde.nn.fields import seeded_linear

_DRAWS_PER_CONDITION = 4


class DropoutNetwork(nn.Module):
    """Equation 3 of the ITD paper, and then a linear layer. Without conditions its input is 1."""

    def __init__(
        self,
        conditions: int,
        outputs: int,
        width: int,
        depth: int,
        p: float,
        generator: torch.Generator | None,
    ) -> None:
        super().__init__()
        self.p = p
        self.conditions = conditions
        sizes = [conditions + 1] + [width] * depth
        self.layers = nn.ModuleList(
            seeded_linear(*size, generator, 2.0) for size in pairwise(sizes)
        )
        self.output = seeded_linear(width, outputs, generator)
        # Dropout would blur the conditions, so each layer also reads them whole.
        self.steering = None
        if conditions:
            self.steering = nn.Sequential(
                seeded_linear(conditions, width, generator, 2.0),
                nn.SiLU(),
                seeded_linear(width, width, generator),
                nn.SiLU(),
                seeded_linear(width, depth * width + 2 * outputs, generator),
            )

    def draw(self, conditions: Tensor, copies: int, generator: torch.Generator | None) -> Tensor:
        """Draw (copies, rows, outputs) values for the (rows, conditions)."""
        depth = len(self.layers)
        width = self.output.in_features
        outputs = self.output.out_features
        shape = conditions.new_empty(copies, len(conditions))
        steering = (
            conditions.new_zeros(1, depth * width + 2 * outputs)
            if self.steering is None
            else self.steering(conditions)
        )
        *biases, shift, log_scale = steering.split([width] * depth + [outputs] * 2, dim=1)
        x = nn.functional.pad(conditions, (0, 1), value=1.0)
        x = (self.layers[0](x) + biases[0]).relu()
        for layer, bias in zip(self.layers[1:], biases[1:], strict=True):
            kept = FreshDraws(generator).uniform(shape, width) >= self.p
            x = (layer(x * kept / (1 - self.p)) + bias).relu()
        return shift + self.output(x) * log_scale.clamp(max=5).exp()

    def forward(self, rows: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """The loss on `rows`, which hold the conditions and then the values."""
        conditions, values = rows.tensor_split([self.conditions], dim=1)
        if self.conditions:
            made = self.draw(conditions, _DRAWS_PER_CONDITION, generator).transpose(0, 1)
            return _energy_score(made, values[:, None])
        made = self.draw(conditions[:1], max(len(values), 2), generator)[:, 0]
        if values.shape[1] > 1:
            return _energy_score(made[None], values[None])
        errors = made.sort(dim=0).values - values.sort(dim=0).values
        return errors.abs().mean() + (errors.square().mean() + 1e-12).sqrt()


def _energy_score(made: Tensor, values: Tensor) -> Tensor:
    """The mean over groups, for (groups, draws, outputs) and (groups, rows, outputs)."""
    draws = made.shape[1]
    spread = torch.cdist(made, made).sum((1, 2)).mean() / (draws * (draws - 1))
    return torch.cdist(made, values).mean() - spread / 2
