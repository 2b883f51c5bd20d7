"""The Kolmogorov-Smirnov distance of ITDSampler's draws from the law that it was trained on.

python examples/benchmarks/sampler.py [--seeds 3]
"""

import argparse
import time

import numpy as np
from scipy import stats

from sk_nrsde import ITDSampler
from sk_nrsde.datasets import DISTRIBUTIONS, get_distribution

ROWS = 20_000

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds = range(parser.parse_args().seeds)
    for name in DISTRIBUTIONS:
        law, distances, started = get_distribution(name), [], time.perf_counter()
        for seed in seeds:
            sampler = ITDSampler(random_state=seed).fit(law.rvs((ROWS, 1), random_state=seed))
            distances.append(stats.kstest(sampler.sample(ROWS)[:, 0], law.cdf).statistic)
        seconds = (time.perf_counter() - started) / len(seeds)
        print(f"{name:12} KS {np.round(distances, 4)} {seconds:.0f} s", flush=True)
