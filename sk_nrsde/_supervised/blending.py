"""How much the network counts beside a linear memory, and how sure the two may be."""

from dataclasses import replace

import numpy as np
import torch
from numpy import ndarray

from sk_nrsde._linear_memory.linear_memory import Blend, LinearMemory, Trial
from sk_nrsde._supervised.inputs import Examples
from sk_nrsde._supervised.predictor import Predictor
from sk_nrsde._supervised.prefixes import outputs_of_examples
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
    parts = trial.outputs, outputs_of_examples(network, samples.take(trial.rows))
    return replace(memory, blend=_best(usual, parts, task, targets.take(trial.rows)))


def validated(predictor: Predictor, validation: Examples, task: Task) -> LinearMemory | None:
    """Measure the blend on the user's `validation`, and calibrate the outputs there.

    The calibration is linear, so it goes into the network's head, in place, and the memory's.
    """
    memory = predictor.memory
    (samples, targets, _) = validation
    outputs = outputs_of_examples(replace(predictor, memory=None), samples)
    if memory:
        alone = replace(predictor, memory=replace(memory, blend=Blend()), n_mc=0)
        parts = outputs_of_examples(alone, samples), outputs
        memory = replace(memory, blend=_best(memory.blend, parts, task, targets))
        outputs = memory.blend.of(*parts)
    gain, shift = task.calibration(outputs, targets)
    head = predictor.net.module_.head.linear
    head.weight.detach().mul_(gain)
    head.bias.detach().mul_(gain).add_(torch.from_numpy(shift).to(head.bias))
    if memory is None:
        return None
    (slope, offset) = memory.calibration
    blend = memory.blend
    blend = blend._replace(baseline=gain * blend.baseline + shift)
    return replace(memory, calibration=(gain * slope, gain * offset + shift), blend=blend)


def _best(usual: Blend, parts: tuple[ndarray, ndarray], task: Task, targets: Targets) -> Blend:
    """The likeliest blend of the head's and the network's outputs, on unseen `targets`."""
    blends = [usual._replace(share=float(x), is_measured=True) for x in _SHARES]
    misfits = [task.misfit(x.of(*parts), targets) for x in blends]
    doubts = np.square((_SHARES - usual.share) / _DEVIATION) / 2
    return blends[np.argmin(misfits + doubts)]
