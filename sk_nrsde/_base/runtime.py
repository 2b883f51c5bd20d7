"""The device, threads and random numbers of a fit."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from sk_nrsde._data.argument_types import Seed
from sk_nrsde.nn._engines import ENGINES
from sk_nrsde.nn._engines.cpu_kernel import THREADS


def resolve_device(name: str | torch.device, engine: str) -> torch.device:
    """The device to use, which must exist and suit `engine`."""
    runs_on_cuda = engine not in ENGINES or ENGINES[engine].runs_on_cuda
    if str(name) == "auto":
        name = "cuda" if runs_on_cuda and torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type != "cuda":
        return device
    if not torch.cuda.is_available():
        raise ValueError(
            f"device={str(name)!r}, but CUDA is not available to torch {torch.__version__}. "
            "Use device='cpu' or 'auto', or install a CUDA build of torch on a machine with a GPU."
        )
    if (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(
            f"device={str(name)!r}, but there are {torch.cuda.device_count()} CUDA devices, "
            "numbered from 0. Choose one of them."
        )
    if not runs_on_cuda:
        raise ValueError(f"engine={engine!r} runs on the CPU, not on {device}. Use engine='auto'.")
    return device


def new_rng(random_state: Seed) -> np.random.Generator:
    """A generator from `random_state`. None is fresh entropy, not numpy's global state."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31, size=4))
    return np.random.default_rng(random_state)


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """Give torch's threads to the fused engine, where torch's operations are too small for them.

    Its sums would also round differently in a worker of a parallel search, which has fewer threads.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    token = THREADS.set(THREADS.get() or threads)
    try:
        yield
    finally:
        THREADS.reset(token)
        torch.set_num_threads(threads)


@contextmanager
def seeded_global_generators(rng: np.random.Generator, device: torch.device) -> Iterator[None]:
    """Seed torch's global generators for a user's module, and put them back afterwards."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(int(rng.integers(2**63)))
        yield
