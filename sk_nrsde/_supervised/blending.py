"""How much the network counts beside a linear memory."""

from dataclasses import replace

import numpy as np

from sk_nrsde._preprocessing.memory.linear_memory import LinearMemory, Trial
from sk_nrsde._supervised.predictor import Predictor
from sk_nrsde._supervised.tasks import Samples, Targets, Task

_SHARES = np.linspace(0.05, 0.95, 19)
_DEVIATION = 0.25  # of the best share from the task's usual one


def blended(
    memory: LinearMemory,
    trial: Trial | None,
    network: Predictor,
    samples: Samples,
    task: Task,
    targets: Targets,
) -> LinearMemory:
    """`memory`, with its blend for a `network` that has been trained on `samples`."""
    if memory.blend.is_measured:  # In a warm start, either part may have seen any series.
        return memory
    usual = task.blend(targets, memory.error, network.net.history[-1, "train_loss"])
    if trial is None:
        return replace(memory, blend=usual)
    outputs = network.outputs(samples.take(trial.rows))
    blends = [usual._replace(share=float(x), is_measured=True) for x in _SHARES]
    misfits = [task.misfit(x.of(trial.outputs, outputs), targets, trial.rows) for x in blends]
    doubts = np.square((_SHARES - usual.share) / _DEVIATION) / 2
    return replace(memory, blend=blends[np.argmin(misfits + doubts)])
