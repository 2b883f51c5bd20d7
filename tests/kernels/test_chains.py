import numpy as np
from scipy import stats

from sk_nrsde._kernels.cpu.chains import uniforms


def test_uniforms_are_the_top_bits_of_splitmix64():
    # The generator's known first outputs for seed 0. Fitted models depend on this sequence.
    outputs = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]
    assert uniforms(0, (3,)).tolist() == [(bits >> 40) / 2**24 for bits in outputs]


def test_uniforms_are_uniform():
    assert stats.kstest(uniforms(1, (100_000,)), "uniform").pvalue > 0.001


def test_more_steps_extend_the_same_numbers():
    np.testing.assert_array_equal(uniforms(5, (40, 3, 7))[:11], uniforms(5, (11, 3, 7)))
