import weakref

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from sk_nrsde._kernels.cpu import solve as kernel
from sk_nrsde.nn import CDEField, Control, solve
from sk_nrsde.nn._engines import ENGINES
from sk_nrsde.nn.readouts import READOUTS
from sk_nrsde.nn.sde_fields import KINDS
from sk_nrsde.nn.solvers import SOLVERS
from tests.nn.engines.problems import FIELDS, Problem

# Either side of every tile and vector size.
SIZES = st.sampled_from([1, 3, 4, 7, 8, 16, 17, 32, 33, 64, 70])


@pytest.mark.parametrize(
    "family",
    [  # The kinds of diagonal noise share a kernel, and the tests below take each.
        pytest.param(x, marks=[pytest.mark.exhaustive] * (x in set(KINDS) - {"lnsde", "gsde"}))
        for x in FIELDS
    ],
)
@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    gated=st.booleans(),
    masked=st.booleans(),
    shape=st.fixed_dictionaries(
        {
            "solver": st.sampled_from(list(SOLVERS)),
            "steps": st.integers(1, 4),
            "channels": st.integers(1, 4),
            "depth": st.integers(1, 3),
            "inputs": st.just(0) | SIZES,
            **dict.fromkeys(["batch", "hidden", "width"], SIZES),
        }
    ),
)
def test_fused_equals_torch_on_values_and_every_gradient(family, gated, masked, shape):
    torch.manual_seed(0)
    problem = Problem(dtype=torch.float64, family=family, **shape)
    problem.gate = problem.gate if gated else None
    if masked:
        problem.add_masks()
    problem.assert_engines_agree(1e-12)


@pytest.mark.parametrize("family", ["cde", "lnsde", "general", "gru-ode", "gru-sde", "ode-rnn"])
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [{}, {"batch": 8, "hidden": 32, "inputs": 37, "steps": 10}])
def test_fused_equals_torch_in_float32(solver, family, shape):
    Problem(solver, torch.float32, family, **shape).assert_engines_agree(1e-5)


@pytest.mark.parametrize("family", FIELDS)
@pytest.mark.parametrize("solver", SOLVERS)
def test_recomputed_activations_give_the_same_gradients(solver, family, monkeypatch):
    monkeypatch.setattr(kernel, "MAX_TAPE_BYTES", 0)
    problem = Problem(solver, torch.float64, family)
    problem.add_masks()
    problem.assert_engines_agree(1e-12)


@pytest.mark.parametrize("engine", ["fused", "torch"])
@pytest.mark.parametrize(
    ("solver", "family"),
    [*((name, "cde") for name in SOLVERS), ("heun", "gsde"), ("heun", "general")],
)
def test_gradcheck(solver, family, engine):
    problem = Problem(solver, torch.float64, family, steps=2, batch=2, width=4)
    # gradcheck perturbs its inputs in place, so the problem sees the changes.
    assert torch.autograd.gradcheck(lambda *_: problem.path(engine), problem.inputs)


def test_a_row_does_not_depend_on_the_others_to_the_last_bit():
    problem = Problem("heun", torch.float32, steps=30, batch=11, hidden=40, inputs=9)
    alone = [problem.path("fused", slice(row, row + 1)) for row in range(11)]
    assert torch.equal(torch.cat(alone, dim=1), problem.path("fused"))


def test_solves_that_are_alive_together_keep_their_own_activations():
    problem = Problem("euler", torch.float64)
    gradients = []
    for engine in ("fused", "torch"):
        halves = [problem.path(engine, rows) for rows in (slice(0, 2), slice(2, 4))]
        gradients.append(torch.autograd.grad((halves[0] * halves[1]).sum(), problem.inputs))
    torch.testing.assert_close(*gradients)


def test_float32_tanh_is_accurate_everywhere():
    x = torch.cat([torch.linspace(-12, 12, 20_001), torch.logspace(-30, 30, 200)])
    field = CDEField(1, len(x), width=1, depth=1)
    field.output.load_state_dict({"weight": torch.zeros(len(x), 1), "bias": x})
    dx = torch.ones(1, 1, 1, 1)
    control = Control(torch.zeros(1, 1), torch.ones(1, 1), dx, dx[..., :0], None, "euler")
    found = solve(field, torch.zeros(1, len(x)), control, engine="fused")[1, 0]
    torch.testing.assert_close(found.double(), x.double().tanh(), atol=0, rtol=5e-7)


def test_nan_is_passed_on_and_stays_in_its_row():
    problem = Problem("euler", torch.float32)
    problem.u.data[0, 1] = torch.nan
    assert problem.path("fused")[-1].isnan().all(1).tolist() == [False, True, False, False, False]


def test_backward_frees_the_activations_and_a_retained_graph_still_works():
    problem = Problem("heun", torch.float32)
    path = problem.path("fused")
    activations = weakref.ref(path.grad_fn.solve)
    first = torch.autograd.grad(path.sum(), problem.inputs, retain_graph=True)
    assert activations() is None
    torch.testing.assert_close(torch.autograd.grad(path.sum(), problem.inputs), first)


def test_changing_an_input_before_backward_raises():
    problem = Problem("euler", torch.float32, batch=4, hidden=32)
    path = problem.path("fused")
    problem.gate.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        path.sum().backward()


@pytest.mark.parametrize("family", ["cde", "lnsde", "gru-ode", "ode-rnn"])
@pytest.mark.parametrize("batch", [20, 600])
def test_threads_change_no_bit_of_a_result(family, batch, monkeypatch):
    monkeypatch.setattr(kernel, "_LEAST_SHARED_WORK", 0)
    monkeypatch.setattr(kernel, "_LEAST_HALVED_WORK", 0)
    problem, results = Problem("heun", torch.float32, family, batch=batch), []
    problem.assert_engines_agree(1e-4)
    for threads in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        path = problem.path("fused")
        results.append([path, *torch.autograd.grad(path.square().sum(), problem.inputs)])
    torch.testing.assert_close(*results, atol=0, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("readout", READOUTS)
@pytest.mark.parametrize("most_bytes", [0, 2**20])
def test_the_fused_readout_equals_torchs(dtype, readout, most_bytes, monkeypatch):
    monkeypatch.setattr(kernel, "MAX_TAPE_BYTES", most_bytes)
    problem = Problem("euler", torch.float32, steps=7, batch=3, hidden=40)
    dt, results = torch.rand(7, 3, dtype=dtype) * torch.tensor([1, 0, 2]), []
    weights = torch.randn(3, 40 * READOUTS[readout], dtype=dtype)
    for engine in ENGINES["fused"], ENGINES["torch"]:
        features = engine.read_out(problem.field, problem.z0, problem.steps(), "euler", dt, readout)
        results.append([features, *torch.autograd.grad(features, problem.inputs, weights)])
    torch.testing.assert_close(*results, atol=1e-5, rtol=1.3e-6)


def test_the_mean_of_a_long_path_loses_nothing_to_rounding():
    problem = Problem("euler", torch.float32, steps=20_000, batch=2)
    solved = problem.field, problem.z0, problem.steps()._replace(dx=0 * problem.dx), "euler"
    features = ENGINES["fused"].read_out(*solved, problem.t, "pool")
    torch.testing.assert_close(features, problem.z0.repeat(1, 3), atol=0, rtol=3e-7)


@pytest.mark.parametrize("family", FIELDS)
@pytest.mark.parametrize(("series", "copies"), [(1, 10), (3, 3), (50, 3)])
@pytest.mark.parametrize("shared", [True, False])
def test_copies_that_share_their_series_give_the_path_of_separate_rows(
    family, series, copies, shared
):
    problem = Problem("heun", torch.float64, family, batch=series * copies)
    problem.assert_copies_agree("fused", copies, shared, 1e-12)


def test_an_empty_batch_has_an_empty_path():
    assert Problem("euler", torch.float32, batch=0).path("fused").shape == (5, 0, 3)
