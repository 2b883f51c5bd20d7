import pytest
import torch

from sk_nrsde.nn._gaussian import log_mixture, sample_chain


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("nodes", [1, 2, 3, 6, 17])
def test_a_chain_has_the_moments_of_the_dense_precision(nodes, size, training):
    upper = torch.randn(nodes - 1, size, size, dtype=torch.float64)
    roots = torch.randn(nodes, size, size, dtype=torch.float64)
    diagonal = roots @ roots.mT + 10 * torch.eye(size)
    diagonal.requires_grad_(training)
    dense = torch.block_diag(*diagonal)
    for k, block in enumerate(upper):
        here, following = slice(k * size, (k + 1) * size), slice((k + 1) * size, (k + 2) * size)
        dense[here, following], dense[following, here] = block, block.T
    information = torch.randn(nodes * size, 1, dtype=torch.float64)
    normals = torch.cat([torch.zeros_like(information), torch.eye(nodes * size)], dim=1)
    columns = (x.view(nodes, 1, size, -1) for x in (information, normals))
    draws, half_log_det = sample_chain(diagonal[:, None], upper[:, None], *columns)
    mean, others = draws.view(nodes * size, -1).tensor_split([1], dim=1)
    torch.testing.assert_close(mean, torch.linalg.solve(dense, information))
    torch.testing.assert_close((others - mean) @ (others - mean).T, dense.inverse())
    torch.testing.assert_close(2 * half_log_det[0], dense.logdet())


@pytest.mark.parametrize("shape", [(2, 5), (4, 2, 5)])
def test_a_mixture_has_torchs_density_and_correct_gradients(shape):
    x, mean = torch.randn(4, 2).double(), torch.randn(shape).double()
    variance = torch.rand(shape).double() + 0.2
    terms = torch.distributions.Normal(mean, variance.sqrt()).log_prob(x[..., None])
    torch.testing.assert_close(log_mixture(x, mean, variance), terms.exp().mean(-1).log())
    assert torch.autograd.gradcheck(log_mixture, [t.requires_grad_() for t in (x, mean, variance)])
