"""What the launches of all Triton kernels share."""

from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sk_nrsde._kernels.operands import Form, Operands
from sk_nrsde._kernels.triton.tiling import MOST_STAGES
from sk_nrsde.nn._transfers import constant


def kernel_named(name: str) -> Any:
    """A kernel such as ``"cell_sweeps.forward"``. Triton is imported only now."""
    module, function = name.split(".")
    return getattr(import_module(f"sk_nrsde._kernels.triton.{module}"), function)


def launch(name: str, device: torch.device, programs: int, *arguments: Any, **options: Any) -> None:
    """Run one of the kernels."""
    # Triton launches on the current device, wherever the tensors are.
    with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
        kernel_named(name)[(programs,)](*arguments, **options)


class Sweeps:
    """The forward and reverse sweeps of one solve. A subclass lays out its kernels' arguments."""

    kernels: ClassVar[str]  # their module
    options: dict[str, int]  # what they are compiled for

    def __init__(self, form: Form, given: Operands, training: bool) -> None:
        self.given = given
        self.training = training
        self.rows, self.hidden = given.z0.shape
        self.ahead = constant(_ahead(form.tableau), given.z0)

    def forward(self) -> list[Tensor]:
        """The path, and then the tape."""
        raise NotImplementedError

    def backward(self, grad_path: Tensor, tape: Sequence[Tensor], wanted: Operands) -> Operands:
        """The gradients of a loss, given that of the path."""
        raise NotImplementedError

    def dense(self, *arrays: Tensor | None) -> list[Tensor]:
        """Make the `arrays` contiguous. One that the kernel does not touch may be any pointer."""
        z0 = self.given.z0
        unused = constant((0.0,), z0)
        return [
            unused if x is None or not x.numel() else x.to(z0.dtype).contiguous() for x in arrays
        ]

    def run(self, name: str, *arguments: object, **options: object) -> None:
        """Launch the kernel "forward" or "backward"."""
        programs = -(-self.rows // self.options["ROWS"])
        device = self.given.z0.device
        launch(f"{self.kernels}.{name}", device, programs, *arguments, **self.options, **options)


def rows_of(*draws: Tensor | None) -> list[int]:
    """The rows after which each of the `draws` repeats, or 0 if nothing was drawn."""
    return [0 if x is None else x.shape[-2] for x in draws]


def padded(array: Tensor, *shape: int) -> Tensor:
    """`array`, filled up with zeros to that `shape`."""
    extra = [x for size, own in zip(shape, array.shape, strict=True) for x in (size - own, 0)]
    return F.pad(array, extra[::-1]) if any(extra) else array


def _ahead(tableau: np.ndarray) -> tuple[float, ...]:
    """The entries below the diagonal in each stage's column of the tableau."""
    columns = (column[stage + 1 :] for stage, column in enumerate(tableau.T.tolist()))
    return tuple(x for column in columns for x in [*column, *[0.0] * MOST_STAGES][:MOST_STAGES])
