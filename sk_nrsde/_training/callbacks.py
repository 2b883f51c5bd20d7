"""The callbacks that skorch lacks."""

import math
from collections.abc import Iterator, Sequence

import torch
from skorch import NeuralNet
from skorch.callbacks import Callback, EarlyStopping, LRScheduler
from skorch.callbacks.scoring import ScoringBase
from tqdm.auto import tqdm

_WARM_UP_SHARE = 0.2


class OneCycle(Callback):
    """Raise the learning rate to ``net.lr`` and lower it towards 0, along half cosines.

    A parameter group may have a "share" of that rate. torch's OneCycleLR divides by zero on the
    shortest runs.
    """

    def __init__(self, n_updates: int) -> None:
        self.n_updates = n_updates

    def on_train_begin(self, net: NeuralNet, **kwargs: object) -> None:
        self.updates_done_ = 0

    def on_batch_begin(self, net: NeuralNet, training: bool = False, **kwargs: object) -> None:
        if not training:
            return
        progress = (self.updates_done_ + 0.5) / self.n_updates
        height = min(progress / _WARM_UP_SHARE, (1 - progress) / (1 - _WARM_UP_SHARE))
        for group in net.optimizer_.param_groups:
            group["lr"] = net.lr * group.get("share", 1) * (1 - math.cos(math.pi * height)) / 2
        self.updates_done_ += 1


class ClipGradients(Callback):
    """Scale the gradients to a norm of at most 1, without the checks of skorch's callback."""

    def on_grad_computed(self, net: NeuralNet, **kwargs: object) -> None:
        groups = net.optimizer_.param_groups
        gradients = [x.grad for group in groups for x in group["params"] if x.grad is not None]
        norm = torch.stack(torch._foreach_norm(gradients)).norm()
        torch._foreach_div_(gradients, norm.clamp_(min=1))


class RequireFinite(Callback):
    """Stop a fit that has diverged, which would otherwise predict one class for everything."""

    def on_batch_end(self, net: NeuralNet, **kwargs: object) -> None:
        if net.reads_each_loss_:
            self._check(net, net.history[-1]["batches"][-1:])

    def on_epoch_end(self, net: NeuralNet, **kwargs: object) -> None:
        self._check(net, net.history[-1]["batches"])

    def _check(self, net: NeuralNet, batches: list[dict[str, float]]) -> None:
        for batch in batches:
            loss = batch.get("train_loss", batch.get("valid_loss", 0))
            if not math.isfinite(loss):
                self._fail(net, f"the loss is {loss}")

    def on_train_end(self, net: NeuralNet, **kwargs: object) -> None:
        if not torch.stack([x.isfinite().all() for x in net.module_.state_dict().values()]).all():
            self._fail(net, "the weights have overflowed")

    def _fail(self, net: NeuralNet, symptom: str) -> None:
        raise ValueError(
            f"Training diverged in epoch {len(net.history)}: {symptom}, which is not finite. "
            f"Lower lr (now {net.lr:g})."
        )


class StopWhenOverfit(EarlyStopping):
    """Keep the best weights, and stop early only while the module says that it `is_overfit`.

    Otherwise a validation loss that stalls is the noise of a high learning rate, which passes.
    Until the module `can_overfit`, its latest weights count as its best.
    """

    def on_epoch_end(self, net: NeuralNet, **kwargs: object) -> None:
        if not net.module_.can_overfit:
            self.dynamic_threshold_ = math.inf
        if not net.module_.is_overfit:
            self.misses_ = 0
        super().on_epoch_end(net, **kwargs)


class EpochBar(Callback):
    """One progress bar for the whole fit. skorch's draws a new one every epoch."""

    _bar: tqdm = None

    def on_train_begin(self, net: NeuralNet, **kwargs: object) -> None:
        self._bar = tqdm(total=net.max_epochs, unit="epoch")

    def on_epoch_end(self, net: NeuralNet, **kwargs: object) -> None:
        row = net.history[-1]
        losses = {key: f"{row[key]:.4f}" for key in ("train_loss", "valid_loss") if key in row}
        self._bar.set_postfix(losses, refresh=False)
        self._bar.update()

    def close(self) -> None:
        """Release the terminal, however the fit ended."""
        if self._bar is not None:
            self._bar.close()
            del self._bar

    def __getstate__(self) -> dict[str, object]:
        return {}


def _unnamed(callbacks: Sequence[object] | None) -> Iterator[object]:
    return (item[-1] if isinstance(item, tuple | list) else item for item in callbacks or ())


def _is_a(callback: object, kind: type) -> bool:
    return issubclass(callback if isinstance(callback, type) else type(callback), kind)


def are_callbacks(value: object) -> bool:
    """Whether `value` is a list of what skorch takes: callbacks, or (name, callback) pairs."""
    return isinstance(value, list | tuple) and all(_is_a(x, Callback) for x in _unnamed(value))


def have_scheduler(callbacks: Sequence[object] | None) -> bool:
    """Whether the user's callbacks set the learning rate."""
    return any(_is_a(callback, LRScheduler) for callback in _unnamed(callbacks))


def need_validation(callbacks: Sequence[object] | None) -> bool:
    """Whether any of the user's callbacks reads validation data."""
    instances = (x() if isinstance(x, type) else x for x in _unnamed(callbacks))
    return any(
        str(getattr(callback, "monitor", "")).startswith("valid")
        or (isinstance(callback, ScoringBase) and not callback.on_train)
        for callback in instances
    )
