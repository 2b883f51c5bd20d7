"""Read an SDE that is written for torchsde as one of the stepper's fields."""

from typing import Any

import torch
from torch import Tensor

_NOISE_TYPES = ("diagonal", "scalar", "additive", "general")


class ForeignField:
    """`sde` as a field whose ``u`` is time. It is checked at `y0` and the time `start`."""

    def __init__(self, sde: Any, y0: Tensor, start: float, bm: Any) -> None:
        for name, known in (("noise_type", _NOISE_TYPES), ("sde_type", ("ito", "stratonovich"))):
            found = getattr(sde, name, None)
            if found not in known:
                raise ValueError(f"sde.{name} must be one of {known}; got {found!r}.")
        has = {
            name for name in ("f", "g", "f_and_g", "g_prod", "f_and_g_prod") if hasattr(sde, name)
        }
        if not (has & {"f", "f_and_g", "f_and_g_prod"} and has - {"f"}):
            raise ValueError(f"sde needs a drift f(t, y) and a diffusion g(t, y); it has {has}.")
        self.sde = sde
        self.noise_type = sde.noise_type
        self.sde_type = sde.sde_type
        self.noise_size = y0.shape[1] if self.noise_type == "diagonal" else 1
        if not has & {"g", "f_and_g"} and self.noise_type in ("additive", "general"):
            if bm is None:
                raise ValueError("g_prod does not say how many noises there are. Pass bm.")
            self.noise_size = bm.shape[-1]
        with torch.no_grad():
            f = self._f(y0.new_tensor(start), y0)
            g = self._g(y0.new_tensor(start), y0)
        if self.noise_type in ("additive", "general"):
            self.noise_size = g.shape[-1]
        expected = y0.shape if self.noise_type == "diagonal" else (*y0.shape, self.noise_size)
        if (f.shape, g.shape) != (y0.shape, expected):
            raise ValueError(
                f"With {self.noise_type} noise, f must be {tuple(y0.shape)} and g "
                f"{tuple(expected)}; got {tuple(f.shape)} and {tuple(g.shape)}."
            )
        if bm is not None and tuple(bm.shape) != (len(y0), self.noise_size):
            raise ValueError(f"bm must be {(len(y0), self.noise_size)}; got {tuple(bm.shape)}.")

    @property
    def default_method(self) -> str:
        if self.sde_type == "stratonovich":
            return "midpoint"
        return "euler" if self.noise_type == "general" else "srk"

    def __call__(self, z: Tensor, u: Tensor, dx: Tensor) -> Tensor:
        return self._f(u[0, 0], z) * dx

    def diffusion(self, z: Tensor, u: Tensor, t: Tensor) -> Tensor:
        return self._g(t[0], z)

    def _f(self, t: Tensor, y: Tensor) -> Tensor:
        if hasattr(self.sde, "f"):
            return self.sde.f(t, y)
        if hasattr(self.sde, "f_and_g"):
            return self.sde.f_and_g(t, y)[0]
        return self.sde.f_and_g_prod(t, y, y.new_zeros(len(y), self.noise_size))[0]

    def _g(self, t: Tensor, y: Tensor) -> Tensor:
        if hasattr(self.sde, "g"):
            return self.sde.g(t, y)
        if hasattr(self.sde, "f_and_g"):
            return self.sde.f_and_g(t, y)[1]
        if self.noise_type == "diagonal":
            return self._g_prod(t, y, torch.ones_like(y))
        basis = torch.eye(self.noise_size).to(y)[:, None].expand(-1, len(y), -1)
        return torch.stack([self._g_prod(t, y, v) for v in basis], dim=2)

    def _g_prod(self, t: Tensor, y: Tensor, v: Tensor) -> Tensor:
        if hasattr(self.sde, "g_prod"):
            return self.sde.g_prod(t, y, v)
        return self.sde.f_and_g_prod(t, y, v)[1]
