"""The two parts of a model with a linear memory, each by itself."""

import copy
from dataclasses import replace
from typing import Any

from sk_nrsde._linear_memory.linear_memory import Blend

BOTH = "Both"
MEMORY = "Memory alone"
NETWORK = "Neural equation alone"


def parts(model: Any) -> dict[str, Any]:
    """They are fitted apart, so one fit serves for all three. No parameter gives the first."""
    if model._memory is None:
        return {BOTH: model}
    memory = copy.deepcopy(model).set_params(n_mc=0)
    network = copy.deepcopy(model)
    memory._memory = replace(model._memory, blend=Blend(share=0))
    network._memory = None
    return {MEMORY: memory, NETWORK: network, BOTH: model}
