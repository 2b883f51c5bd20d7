"""The two parts of a model with a linear memory, each by itself."""

import copy
from typing import Any

from sk_nrsde._supervised.blending import Blend

BOTH = "Both"
MEMORY = "Memory alone"
NETWORK = "Neural equation alone"


def parts(model: Any) -> dict[str, Any]:
    """They are fitted apart, so one fit serves for all three. No parameter gives the first.

    The networks' outputs are as they were trained, without the calibration of the whole.
    """
    if model._memory is None:
        return {BOTH: model}
    memory = copy.deepcopy(model).set_params(n_mc=0)
    memory._blend = Blend(memory=1.0, network=0.0)
    network = copy.deepcopy(model)
    network._memory = None
    network._blend = Blend()
    return {MEMORY: memory, NETWORK: network, BOTH: model}
