"""Random solves on which an engine is held to the loop."""

import torch

from sk_nrsde.nn import CDEField, GeneralSDEField, GRUODEField, ODEField, ODERNNField, SDEField
from sk_nrsde.nn._steps import Steps
from sk_nrsde.nn.recurrent_fields import GRUSDEField
from sk_nrsde.nn.sde_fields import KINDS
from sk_nrsde.nn.solvers import SOLVERS
from sk_nrsde.nn.stepper import sweep

FIELDS = {
    "cde": CDEField,
    "ode": lambda _, hidden, **sizes: ODEField(hidden, **sizes),
    "gru-ode": lambda _, hidden, **sizes: GRUODEField(hidden, **sizes),
    "gru-sde": lambda _, hidden, inputs, **sizes: GRUSDEField(hidden, inputs=inputs or 1),
    "ode-rnn": lambda _, hidden, inputs, **sizes: ODERNNField(hidden, inputs=inputs or 1, **sizes),
    "general": lambda noises, hidden, **sizes: GeneralSDEField(hidden, noises, **sizes),
    **{
        kind: lambda _, hidden, kind=kind, **sizes: SDEField(hidden, kind, **sizes)
        for kind in KINDS
    },
}


class Problem:
    """A random solve in which everything but the gate and the masks has a gradient."""

    def __init__(
        self, solver, dtype, family="cde", steps=4, batch=5, channels=2, hidden=3, inputs=2, **sizes
    ):
        def random(*shape):
            return torch.randn(steps, batch, *shape, dtype=dtype, requires_grad=True)

        self.solver, stages = solver, len(SOLVERS[solver].b)
        self.field = field = FIELDS[family](channels, hidden, inputs=inputs, **sizes).to(dtype)
        self.z0 = torch.randn(batch, hidden, dtype=dtype, requires_grad=True)
        self.u, self.dx = random(stages, field.inputs), random(stages, field.channels)
        self.t = torch.rand(steps, batch, dtype=dtype)
        self.gate, self.masks, self.noise = (random(hidden) > -0.5).to(dtype), None, None
        self.inputs = [self.z0, self.dx, *field.parameters()]
        self.inputs += [self.u] if field.inputs > (family == "lsde") else []
        if family == "ode-rnn":
            self.dx.data[..., 1].uniform_()  # A step has at most one observation.
        if hasattr(field, "diffusion"):
            self.noise = random(field.noise_size)
            self.inputs.append(self.noise)

    def to(self, device):
        """Move it, as the first thing after making it."""
        own = {name: x for name, x in vars(self).items() if torch.is_tensor(x)}
        wanted = [name for name, x in own.items() if any(x is y for y in self.inputs)]
        for name, x in own.items():
            setattr(self, name, x.detach().to(device).requires_grad_(x.requires_grad))
        self.inputs = [*(getattr(self, x) for x in wanted), *self.field.to(device).parameters()]
        return self

    def add_masks(self):
        shape = (len(self.u), self.field.depth, len(self.z0), self.field.width)
        self.masks = 1.5 * (torch.rand(shape) > 0.3).to(self.z0)

    def steps(self, rows=slice(None)):
        columns = self.t, self.t, self.dx, self.u, self.gate, None, None, self.noise
        return Steps(*(x if x is None else x[:, rows] for x in columns))._replace(masks=self.masks)

    def solved(self, engine, z0, steps):
        return sweep(self.field, z0, steps, self.solver, engine, False, lambda path, _: path)[0][1]

    def path(self, engine, rows=slice(None)):
        return self.solved(engine, self.z0[rows], self.steps(rows))

    def assert_engines_agree(self, tolerance, engine="fused"):
        paths = [self.path(name) for name in (engine, "torch")]
        torch.testing.assert_close(*paths, atol=tolerance, rtol=tolerance)
        weights = torch.randn_like(paths[0])
        gradients = [torch.autograd.grad(path, self.inputs, weights) for path in paths]
        torch.testing.assert_close(*gradients, atol=10 * tolerance, rtol=10 * tolerance)

    @torch.no_grad()
    def assert_copies_agree(self, engine, copies, shared, tolerance):
        """With several rows for each series, and if `shared` with the same draws for all."""
        steps, rows = self.steps(), slice(copies if shared else None)
        data = [x[:, ::copies] for x in steps[:4]]
        compact = Steps(*data, *(x if x is None else x[..., rows, :] for x in steps[4:]))
        series = torch.arange(len(self.z0)) // copies
        draws = torch.arange(len(self.z0)) % (copies if shared else len(self.z0))
        drawn = (x if x is None else x[..., draws, :] for x in steps[4:])
        expected = self.solved("torch", self.z0, Steps(*(x[:, series] for x in data), *drawn))
        for name in engine, "torch":
            found = self.solved(name, self.z0, compact)
            torch.testing.assert_close(found, expected, atol=tolerance, rtol=tolerance)
