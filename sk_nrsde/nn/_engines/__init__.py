"""The engines, and the choice between them."""

from typing import Literal

from torch import Tensor

from sk_nrsde.nn._engines.cpu_kernel import CpuKernel
from sk_nrsde.nn._engines.engine import Engine, Field
from sk_nrsde.nn._engines.loop import Loop
from sk_nrsde.nn._engines.torchsde_methods import Torchsde
from sk_nrsde.nn._engines.triton_kernel import TritonKernel

EngineName = Literal["auto", "fused", "triton", "torch", "torchsde"]
ENGINES = {engine.name: engine for engine in (CpuKernel(), TritonKernel(), Loop(), Torchsde())}
"""The fastest first."""


def choose_engine(name: str, field: Field, z0: Tensor, solver: str) -> Engine:
    """Resolve ``"auto"``, and check that the engine can run `field` on a state like `z0`."""
    if name != "auto" and name not in ENGINES:
        raise ValueError(f"engine must be one of {('auto', *ENGINES)}; got {name!r}.")
    for engine in ENGINES.values() if name == "auto" else [ENGINES[name]]:
        obstacle = engine.obstacle(field, z0, solver)
        if not obstacle and (name != "auto" or engine.suits(field, z0, solver)):
            return engine
    raise ValueError(engine.refusal.format(name=engine.name, solver=solver, obstacle=obstacle))
