"""What an engine is."""

from collections.abc import Callable
from typing import ClassVar

from torch import Tensor

from sk_nrsde.nn._steps import Steps
from sk_nrsde.nn.readouts import read_out
from sk_nrsde.nn.solvers import SDE_SOLVERS

Field = Callable[[Tensor, Tensor, Tensor], Tensor]


class Engine:
    """A way to take the stepper's steps. All give the same result."""

    name: ClassVar[str]
    runs_on_cuda = True
    can_be_replayed = True  # as a CUDA graph
    rounds_rows_alike = False  # in float32, whatever the batch
    refusal = "engine={name!r} cannot be used: {obstacle}. Use engine='auto'."

    def obstacle(self, field: Field, z0: Tensor, solver: str) -> str | None:
        """Why it cannot solve `field` from a state like `z0`, or None if it can."""
        if solver in SDE_SOLVERS:
            return f"only torchsde has solver={solver!r}"
        # The stepper's noise is Ito's.
        is_ito = getattr(field, "sde_type", "ito") == "ito"
        return None if is_ito else "only torchsde has a Stratonovich SDE"

    def suits(self, field: Field, z0: Tensor, solver: str) -> bool:
        """Whether ``"auto"`` should prefer it to later engines, for a solve that it can do."""
        return True

    def solve(
        self, field: Field, z: Tensor, twin: Tensor, steps: Steps, solver: str
    ) -> tuple[Tensor, Tensor]:
        """The path from the state `z`, and the `twin` of it that reversible Heun carries along."""
        raise NotImplementedError

    def read_out(
        self, field: Field, z0: Tensor, steps: Steps, solver: str, dt: Tensor, readout: str
    ) -> Tensor:
        """The `readout` of the path from `z0`, whose steps count as lasting `dt`."""
        return read_out(self.solve(field, z0, z0, steps, solver)[0], dt, readout)
