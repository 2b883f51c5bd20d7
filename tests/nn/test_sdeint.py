import math

import pytest
import torch
import torchsde
from torch.testing import assert_close

from sk_nrsde.nn import nrsdeint

TS = torch.tensor([1.0, 1.25, 2.0], dtype=torch.float64)
METHODS = {
    "ito": ["euler", "milstein", "srk", None],
    "stratonovich": ["midpoint", "heun", "milstein", "reversible_heun", None],
}
NOISES = {"diagonal": 3, "scalar": 1, "additive": 2, "general": 2}


class Neural(torch.nn.Module):
    def __init__(self, noise_type="diagonal", sde_type="ito"):
        super().__init__()
        self.noise_type, self.sde_type = noise_type, sde_type
        self.drift = torch.nn.Linear(3, 3).double()
        self.scale = torch.nn.Parameter(torch.rand(3, NOISES[noise_type]).double())

    def f(self, t, y):
        return (self.drift(y) + t).sin()

    def g(self, t, y):
        if self.noise_type == "diagonal":
            return self.scale[0] * (y + t).cos()
        state = {"additive": torch.zeros_like(y), "scalar": y, "general": y.flip(1)}[
            self.noise_type
        ]
        return self.scale * (state + t).cos()[..., None]


class Linear:
    """``dy = (a + b y) dt + (c + d y) dW``."""

    noise_type = "diagonal"

    def __init__(self, a=0.0, b=0.0, c=0.0, d=0.0, sde_type="ito"):
        self.f, self.g = (lambda t, y: a + b * y), (lambda t, y: c + d * y)
        self.sde_type = sde_type


@pytest.fixture
def y0():
    return torch.randn(4, 3, dtype=torch.float64, requires_grad=True)


def new_bm(*shape):
    return torchsde.BrownianInterval(
        1, 2, shape, torch.float64, entropy=0, levy_area_approximation="space-time"
    )


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


@pytest.mark.parametrize(
    ("noise_type", "sde_type", "method"),
    [
        (noise_type, sde_type, method)
        for noise_type in NOISES
        for sde_type, methods in METHODS.items()
        for method in methods
        if noise_type != "general" or method not in ("milstein", "srk")
    ],
)
def test_without_dropout_it_is_sdeint(y0, noise_type, sde_type, method):
    sde, bm = Neural(noise_type, sde_type), new_bm(4, NOISES[noise_type])
    ours = nrsdeint(sde, y0, TS, p=0, dt=1 / 8, method=method, bm=bm)
    theirs = torchsde.sdeint(sde, y0, TS, bm, method, dt=1 / 8)
    assert_close(ours, theirs, atol=1e-12, rtol=1e-10)
    weights, inputs = torch.randn_like(ours), [y0, *sde.parameters()]
    assert_close(*(torch.autograd.grad(ys, inputs, weights) for ys in (ours, theirs)))


@pytest.mark.parametrize("noise_type", NOISES)
@pytest.mark.parametrize("names", [["f_and_g"], ["f", "g_prod"], ["f_and_g_prod"]])
def test_the_combined_forms_of_drift_and_diffusion(y0, noise_type, names):
    sde, bm = Neural(noise_type), new_bm(4, NOISES[noise_type])

    def g_prod(t, y, v):
        return sde.g(t, y) * v if noise_type == "diagonal" else (sde.g(t, y) @ v[..., None])[..., 0]

    forms = {
        "f": sde.f,
        "g_prod": g_prod,
        "f_and_g": lambda t, y: (sde.f(t, y), sde.g(t, y)),
        "f_and_g_prod": lambda t, y, v: (sde.f(t, y), g_prod(t, y, v)),
    }
    other = type("Other", (), {"noise_type": noise_type, "sde_type": "ito"})()
    vars(other).update({name: forms[name] for name in names})
    assert_close(*(nrsdeint(x, y0, TS, dt=0.25, bm=bm, generator=seeded()) for x in (other, sde)))


@pytest.mark.repeats("heun-ito", "euler-stratonovich")
@pytest.mark.parametrize("sde_type", METHODS)
@pytest.mark.parametrize(
    "method", ["euler", "milstein", "srk", "midpoint", "heun", "reversible_heun"]
)
def test_the_method_does_not_change_the_sde(sde_type, method):
    bm, y0 = new_bm(100, 1), torch.ones(100, 1, dtype=torch.float64)
    found = nrsdeint(
        Linear(d=0.8, sde_type=sde_type), y0, TS, p=0, dt=1 / 128, method=method, bm=bm
    )
    exact = 0.8 * bm(1, 2) - (0.32 if sde_type == "ito" else 0)
    assert (found[-1].log() - exact).mean().abs() < 0.02


class Coupled:
    """Each unit's noise depends on the next unit too, as that of a neural network would."""

    def __init__(self, noise_type="diagonal", sde_type="ito"):
        self.noise_type, self.sde_type = noise_type, sde_type

    def f(self, t, y):
        return torch.zeros_like(y)

    def g(self, t, y):
        g = 1 + 0.3 * y + 0.5 * y.roll(1, dims=1)
        return g if self.noise_type == "diagonal" else g[..., None]


@pytest.mark.repeats
@pytest.mark.parametrize(("noise_type", "rate"), [("diagonal", 0.3), ("scalar", 0.8)])
@pytest.mark.parametrize("sde_type", METHODS)
@pytest.mark.parametrize("method", ["euler", "milstein", "srk", "heun", "reversible_heun"])
def test_nor_does_it_where_noise_depends_on_other_units(noise_type, rate, sde_type, method):
    sde = Coupled(noise_type, sde_type)
    found = nrsdeint(sde, torch.zeros(20_000, 3), [0, 0.5], p=0, dt=1 / 64, method=method)
    # Ito's solution is a martingale. Stratonovich's mean follows dm = rate (1 + 0.8 m) dt / 2.
    mean = 0 if sde_type == "ito" else math.expm1(0.2 * rate) / 0.8
    assert found[-1].mean() == pytest.approx(mean, abs=0.02)


@pytest.mark.parametrize("method", ["euler", "milstein", "srk", "reversible_heun"])
@pytest.mark.parametrize("sde", [Linear(a=1), Coupled()], ids=["drift", "noise"])
def test_a_unit_stands_still_at_the_end_with_probability_p(sde, method):
    ys = nrsdeint(sde, torch.zeros(100, 100), [3, 7.95, 8], p=0.3, m=2, dt=0.25, method=method)
    assert (ys[2] == ys[1]).float().mean() == pytest.approx(0.3, abs=0.02)


def test_the_test_phase_is_an_ungated_path_plus_the_mean_effect_of_the_gate():
    sde, y0, bm = Linear(a=1, c=0.5), torch.zeros(50, 10, dtype=torch.float64), new_bm(50, 10)
    solve = {n: nrsdeint(sde, y0, TS, dt=1 / 64, method="euler", bm=bm, n_mc=n) for n in (0, 30)}
    assert_close(solve[0][-1], 1 + 0.5 * bm(1, 2))
    correction = (solve[30] - solve[0])[-1]
    # At p=0.2 and m=10 the rates are 12.7 and 50.8, and a step uses the state at its start.
    off = sum(0.2 * -math.expm1(-63.5 * n / 64) for n in range(64)) / 64
    assert correction.mean() == pytest.approx(-off, abs=0.01)
    assert correction.std() < 0.06


@pytest.mark.parametrize("method", ["euler", "milstein", "srk", "reversible_heun"])
def test_adjoint_gradients_reach_parameters_and_context_under_a_gate(y0, method):
    sde, encoder = Neural(), torch.nn.Linear(3, 3).double()
    plain_f, gradients = sde.f, []
    for adjoint in (False, True):
        torch.manual_seed(0)
        context = encoder(y0).tanh()
        sde.f = lambda t, y, context=context: plain_f(t, y) * context
        options = {"dt": 0.05, "method": method, "generator": seeded(), "adjoint": adjoint}
        loss = nrsdeint(sde, y0, TS, p=0.4, m=2, **options).square().sum() + context.sum()
        gradients.append(torch.autograd.grad(loss, [y0, *sde.parameters(), *encoder.parameters()]))
    assert_close(*gradients, atol=1e-11, rtol=1e-10)


def test_adjoint_draws_the_same_masks_in_a_dropout_layer_of_the_drift(y0):
    sde, gradients = Neural(), []
    sde.drift = torch.nn.Sequential(sde.drift, torch.nn.Dropout(0.5))
    for adjoint in (False, True):
        torch.manual_seed(0)
        ys = nrsdeint(sde, y0, TS, dt=0.05, method="euler", adjoint=adjoint)
        gradients.append((torch.autograd.grad(ys.sum(), [*sde.parameters()]), torch.rand(1)))
    assert_close(*gradients)


def test_a_generator_fixes_the_result_and_spares_the_global_one(y0):
    sde = Neural()
    before = torch.get_rng_state()
    first, same, other = (nrsdeint(sde, y0, TS, dt=0.1, generator=seeded(n)) for n in (0, 0, 1))
    assert torch.equal(first, same)
    assert not torch.allclose(first, other)
    assert torch.equal(torch.get_rng_state(), before)


def test_outputs_between_multiples_of_dt_have_the_full_variance():
    ys = nrsdeint(Linear(c=1), torch.zeros(20_000, 1), [0, 0.05, 0.15], p=0, dt=0.1)
    assert ys.var(dim=(1, 2)).tolist() == pytest.approx([0, 0.05, 0.15], rel=0.05)


@pytest.mark.parametrize("ts", [torch.linspace(0, 1, 11), torch.linspace(0, 1, 101), [0, 0.3, 1]])
def test_rounding_in_ts_adds_no_step(ts):
    sde, times = Linear(), []
    sde.f = lambda t, y: times.append(round(float(t), 4)) or y
    nrsdeint(sde, torch.zeros(1, 1), ts, dt=0.01, method="euler")
    assert sorted(set(times)) == [n / 100 for n in range(100)]


@pytest.mark.parametrize("method", ["milstein", "heun"])
def test_a_method_that_differentiates_the_noise_needs_no_graph_but_refuses_inference_mode(method):
    def solve():
        return nrsdeint(
            Linear(d=1), torch.ones(2, 2), TS, dt=0.1, method=method, generator=seeded()
        )

    assert not solve().requires_grad
    with torch.no_grad():
        without = solve()
    assert torch.equal(without, solve())
    with torch.inference_mode(), pytest.raises(ValueError, match=r"Use torch\.no_grad"):
        solve()


@pytest.mark.exhaustive
def test_twenty_thousand_steps():
    y0 = torch.ones(1, 1, requires_grad=True)
    ys = nrsdeint(Linear(b=-1), y0, [0, 1], p=0, dt=5e-5, method="euler")
    assert torch.autograd.grad(ys[-1].sum(), y0)[0].item() == pytest.approx(1 / math.e, rel=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"p": 1}, "p is a probability"),
        ({"m": 0}, "m must be"),
        ({"dt": 0}, "dt must be"),
        ({"n_mc": -1}, "n_mc must be"),
        ({"ts": [0, 1, 1]}, "strictly increasing"),
        ({"ts": [0]}, "two or more"),
        ({"ts": torch.tensor([0.0, 1], requires_grad=True)}, "ts cannot have a gradient"),
        ({"y0": torch.ones(3)}, r"y0 must be a \(batch, size\)"),
        ({"method": "rk4"}, "method must be one of"),
        ({"sde": object()}, "sde.noise_type must be"),
        ({"sde": Neural("general"), "method": "srk"}, "needs commutative noise"),
        ({"sde": Linear(c=torch.ones(2, 1, 1))}, r"g \(4, 3\); got \(4, 3\) and \(2, 4, 3\)"),
        ({"bm": new_bm(4, 2)}, r"bm must be \(4, 3\)"),
        ({"bm": torchsde.BrownianInterval(1, 2, (4, 3), entropy=0)}, "space-time"),
    ],
)
def test_bad_arguments(y0, change, message):
    with pytest.raises(ValueError, match=message):
        nrsdeint(**{"sde": Neural(), "y0": y0, "ts": TS, "dt": 0.25, **change})
