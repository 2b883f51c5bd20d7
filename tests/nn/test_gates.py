import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from sk_nrsde._kernels.cpu import chains
from sk_nrsde.nn import RenewalGate, renewal_rates
from sk_nrsde.nn._draws import SharedDraws
from sk_nrsde.nn.gates import markov_chain


@pytest.mark.parametrize(
    ("p", "m", "rates"),
    [
        (0.2, 10, (12.7, 50.8)),
        (0.1, 5, (5.655556, 50.9)),
        (0.5, 100, (200.5, 200.5)),
        (0.3, 0.5, (1.026280, 2.267720)),
    ],
)
def test_rates_match_the_reference_table(p, m, rates):
    assert renewal_rates(p, m, 1.0) == pytest.approx(rates, abs=1e-6)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.floats(1e-6, 0.999), st.floats(1e-3, 1e6), st.floats(1e-3, 1e9))
def test_rates_solve_equation_7(p, m, duration):
    off, on = renewal_rates(p, m, duration)
    total = off + on
    mixed = -math.expm1(-total * duration)
    assert off / total * mixed == pytest.approx(p, rel=1e-8)
    assert off * on / total * (duration - mixed / total) == pytest.approx(m, rel=1e-6)


@pytest.mark.parametrize(
    ("arguments", "name"),
    [((1, 10, 1), "p"), ((-0.1, 10, 1), "p"), ((0.2, 0, 1), "m"), ((0.2, 1, math.nan), "duration")],
)
def test_impossible_rates_are_refused(arguments, name):
    with pytest.raises(ValueError, match=f"^{name} "):
        renewal_rates(*arguments)


@pytest.mark.repeats
@pytest.mark.parametrize(("p", "m", "duration"), [(0.2, 10, 1), (0.3, 0.5, 7), (0.5, 5, 0.1)])
def test_gate_is_off_with_probability_p_at_the_end_after_m_renewals(p, m, duration):
    steps = 8000
    gate, off, renewals = RenewalGate(p, m, duration), [], []
    for _ in range(10):
        # One more step, whose left end is T.
        on = gate(torch.full((steps + 1, 10), duration / steps), 100).bool()
        assert on[0].all()
        off.append(~on[-1])
        renewals.append((on[1:] & ~on[:-1]).sum(0))
    for draws, expected in ((off, p), (renewals, m)):
        sample = torch.cat(draws).double()
        standard_error = sample.std() / sample.numel() ** 0.5
        assert abs(sample.mean() - expected) < 4 * standard_error


@pytest.mark.parametrize("steps", [1, 4, 8, 64])
def test_the_law_at_a_time_does_not_depend_on_the_step(steps):
    gate = RenewalGate(0.3, 0.5)
    off, on = gate.rates
    spans = torch.tensor([0.25, 1.0])
    drawn = gate((spans / steps).expand(steps + 1, 2), 40_000)
    expected = off / (off + on) * -torch.expm1(-(off + on) * spans)
    torch.testing.assert_close(1 - drawn[-1].mean(1), expected, atol=0.01, rtol=0)


def test_series_and_units_are_independent():
    on = RenewalGate(0.5, 1e6)(torch.full((20_001, 3), 0.01), 3)[1:].flatten(1)
    torch.testing.assert_close(torch.corrcoef(on.T), torch.eye(9), atol=0.03, rtol=0)


def test_a_step_of_no_time_switches_nothing():
    dt = torch.cat([torch.full((5, 4), 0.2), torch.zeros(5, 4)])
    on = RenewalGate(0.5, 100)(dt, 50)
    assert 0 < on[5].mean() < 1
    assert (on[5:] == on[5]).all()


def test_p_zero_is_always_on():
    assert RenewalGate(0, 10)(torch.full((5, 2), 0.2), 3).all()


def test_a_generator_decides_the_gate_and_spares_the_global_one():
    gate, dt, before = RenewalGate(0.2, 10), torch.full((20, 4), 0.05), torch.get_rng_state()
    first, same, other = (gate(dt, 8, torch.Generator().manual_seed(seed)) for seed in (1, 1, 2))
    assert torch.equal(first, same)
    assert not torch.equal(first, other)
    assert torch.equal(torch.get_rng_state(), before)


def test_the_chain_for_other_devices_equals_the_compiled_one():
    draws = torch.rand(40, 6, 5)
    turn_off, stay_off = torch.rand(2, 40, 6).sort(0).values
    expected = chains.markov_chain(draws.numpy().copy(), turn_off.numpy(), stay_off.numpy())
    assert (
        markov_chain(draws, turn_off[..., None], stay_off[..., None])[:-1].numpy() == expected
    ).all()


def test_a_grid_without_a_batch_axis_is_refused():
    with pytest.raises(ValueError, match=r"\(steps, batch\)"):
        RenewalGate(0.2, 10)(torch.ones(5), 3)


@pytest.mark.parametrize("copies", [1, 2, 6])
def test_the_one_pass_gate_equals_the_chain_of_its_numbers(copies):
    dt = torch.rand(30, 6).round(decimals=1) / 10
    gate, draws = RenewalGate(0.4, 3), SharedDraws(7, copies)
    chances = (x[..., None] for x in gate._transitions(dt))
    assert torch.equal(
        gate._draw(dt, 37, draws), markov_chain(draws.uniform(dt, 37), *chances)[:-1].float()
    )
