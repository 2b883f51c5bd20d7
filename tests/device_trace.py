"""What a GPU would be asked to do, found on torch's meta device, which has shapes and no values."""

from collections import Counter
from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

META = torch.device("meta")
# The most kernels of an operation that may take several on CUDA.
KERNELS = {
    **dict.fromkeys(["empty", "new_empty", "empty_like", "_unsafe_view"], 0),
    **dict.fromkeys(["constant_pad_nd", "select_backward", "slice_backward"], 2),
    **dict.fromkeys(["addmm", "mm", "_foreach_norm", "nll_loss_backward"], 2),
    **dict.fromkeys(["native_batch_norm", "native_batch_norm_backward"], 3),
}
# These read a size or a flag from the device.
WAITING = {"_local_scalar_dense", "_linalg_check_errors", "nonzero", "masked_select", "equal"}


def _on_device(*values):
    return any(torch.is_tensor(x) and x.is_meta for x in tree_leaves(values))


class Trace:
    """`launches` and `waits` count by name. A value that is read from the device is 1."""

    def __init__(self):
        self.launches, self.waits = Counter(), Counter()

    def launch(self, name, device, *arguments, **options):
        """Stands in for the launch of a Triton kernel."""
        self.launches[f"triton {name.split('.')[1]}"] += 1

    @contextmanager
    def recording(self):
        with _Operations(self), _Calls(self):
            yield self


class _Operations(TorchDispatchMode):
    def __init__(self, trace):
        super().__init__()
        self.trace = trace

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name, kwargs, waits = operation.overloadpacket.__name__, kwargs or {}, self.trace.waits
        if name == "index" and not _on_device(args[0]) and _on_device(args[1]):
            raise RuntimeError("CUDA refuses an index on the device into a tensor on the host.")
        if name in WAITING and _on_device(args):
            waits[name] += 1
            if name != "nonzero":
                return None if name == "_linalg_check_errors" else 1
        if (
            name == "_to_copy"
            and (target := kwargs.get("device", args[0].device)) != args[0].device
        ):
            if target != META:
                waits["copy to the host"] += 1
                return torch.ones(args[0].shape, dtype=kwargs.get("dtype", args[0].dtype))
            waits["copy from the host"] += not kwargs.get("non_blocking")
        result = operation(*args, **kwargs)
        if _on_device(args, result) and not operation.is_view:
            self.trace.launches[name] += KERNELS.get(name, 1)
        return result


class _Calls(TorchFunctionMode):
    """These copy from the host, or to it, before any operation is dispatched."""

    def __init__(self, trace):
        super().__init__()
        self.trace = trace

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        if name == "tolist" and _on_device(args):
            return args[0].cpu().tolist()
        result = function(*args, **kwargs or {})
        if name in ("tensor", "as_tensor", "new_tensor") and _on_device(result):
            self.trace.waits["copy from the host"] += not _on_device(args[-1])
        if name in ("__getitem__", "__setitem__") and _on_device(args[0]):
            index = args[1] if isinstance(args[1], tuple) else args[1:2]
            sized = (x for x in index if isinstance(x, list) or getattr(x, "ndim", 0))
            self.trace.waits["copy from the host"] += any(not _on_device(x) for x in sized)
        return result
