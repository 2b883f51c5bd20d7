import pytest
import torch
from scipy import stats

from sk_nrsde.nn import ITDNoise

GRID = 0.02 * torch.linspace(-8, 8, 2001, dtype=torch.float64).sinh()


def jumpy(size=1, gain=6.0, **settings):
    """Noise that is far from Gaussian, without training."""
    noise = ITDNoise(size, **settings).double().requires_grad_(False).eval()
    for branch in noise.branches:
        branch.output.weight *= gain
    return noise


def density(noise, dt):
    return noise.log_prob(GRID[:, None], torch.full_like(GRID, dt))[:, 0].exp()


def draws(noise, dt, n=40_000):
    return noise(torch.full((1, n), dt, dtype=torch.float64))[0]


@pytest.mark.parametrize("dt", [1.0, 0.3, 2.0, 3.4])
@pytest.mark.parametrize("p", [0.5, (0.2, 0.8)])
def test_the_density_integrates_to_one_and_matches_the_samples(p, dt):
    noise = jumpy(p=p, gain=4.0)
    pdf = density(noise, dt)
    assert torch.trapezoid(pdf, GRID) == pytest.approx(1, abs=1e-4)
    assert torch.trapezoid(pdf * GRID, GRID) == pytest.approx(0, abs=1e-3)
    assert torch.trapezoid(pdf * GRID**2, GRID) == pytest.approx(dt, rel=1e-3 if dt <= 1 else 0.02)
    sample = draws(noise, dt)[:, 0].sort().values
    empirical = torch.searchsorted(sample, GRID[1:]) / len(sample)
    assert (torch.cumulative_trapezoid(pdf, GRID) - empirical).abs().max() < 0.01
    assert stats.kstest(sample.numpy() / dt**0.5, "norm").statistic > 0.02


def test_kurtosis_falls_as_for_a_sum_of_independent_steps():
    noise = jumpy(gain=4.0)
    excess = {
        dt: float(torch.trapezoid(density(noise, dt) * GRID**4, GRID)) / dt**2 - 3
        for dt in (1.0, 4.0)
    }
    assert excess[1.0] > 2
    assert excess[4.0] == pytest.approx(excess[1.0] / 4, rel=0.15)


def test_the_law_belongs_to_the_native_step():
    noise = jumpy(step=0.01)
    mean, scale = (x[0] for x in noise.components())
    x = torch.linspace(-0.5, 0.5, 11, dtype=torch.float64)
    expected = stats.norm.pdf(x[:, None], 0.1 * mean, 0.1 * scale).mean(1)
    found = noise.log_prob(x[:, None], torch.full_like(x, 0.01))[:, 0].exp()
    assert found.numpy() == pytest.approx(expected)


def test_coordinates_are_independent():
    sizes = draws(jumpy(2), 1.0).abs()
    assert stats.spearmanr(*sizes.T).statistic == pytest.approx(0, abs=0.02)


def test_a_very_long_step_keeps_its_variance():
    assert draws(jumpy(), 1e4, 2000).var() == pytest.approx(1e4, rel=0.1)


def test_padding_has_no_noise_and_finite_gradients():
    noise, dt = ITDNoise(2), torch.tensor([[0.0, 0.5, 1.0, 2.5]])
    increments = noise(dt)
    log_prob = noise.log_prob(increments.detach(), dt)
    assert not increments[0, 0].any()
    assert not log_prob[0, 0].any()
    (increments.sum() + log_prob.sum()).backward()
    assert all(
        x.grad.isfinite().all() and x.grad.any()
        for n, x in noise.named_parameters()
        if "output.bias" not in n
    )


def test_the_masks_are_saved_with_the_weights():
    first, second = ITDNoise(1), ITDNoise(1)
    second.load_state_dict(first.state_dict())
    dt = torch.ones(5, 3)
    assert torch.equal(*(x(dt, torch.Generator().manual_seed(1)) for x in (first, second)))


def test_fresh_masks_follow_the_law_that_the_saved_ones_estimate():
    noise = jumpy(gain=4.0, n_masks=1000, fresh_masks=True)
    sample = draws(noise, 1.0, 10_000)[:, 0].sort().values
    cdf = torch.cumulative_trapezoid(density(noise, 1.0), GRID)
    assert (cdf - torch.searchsorted(sample, GRID[1:]) / len(sample)).abs().max() < 0.03
    assert not torch.equal(density(noise.train(), 1.0), density(noise, 1.0))


def test_the_penalty_measures_the_correlation_of_branches():
    assert ITDNoise(2).orthogonality_penalty() == 0
    noise = ITDNoise(2, p=(0.5, 0.5))
    assert noise.orthogonality_penalty() < 0.1
    noise.branches[1].load_state_dict(noise.branches[0].state_dict())
    noise.bank[:, 1] = noise.bank[:, 0]
    assert noise.orthogonality_penalty().item() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("bad", [{"p": 0}, {"p": ()}, {"p": (0.5, 1)}, {"step": 0}, {"n_masks": 1}])
def test_bad_settings_are_named(bad):
    with pytest.raises(ValueError, match=f"{next(iter(bad))} must be"):
        ITDNoise(1, **bad)


def test_bad_steps_are_refused():
    with pytest.raises(ValueError, match="not negative"):
        ITDNoise(1)(-torch.ones(2, 2))
    with pytest.raises(ValueError, match=r"increments must be \(4, 2\)"):
        ITDNoise(2).log_prob(torch.ones(4), torch.ones(4))
