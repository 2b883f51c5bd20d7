"""Graph replay, with CUDA's recorder replaced by one that works in the same way on the CPU."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from skorch.callbacks import EpochScoring
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from sk_nrsde._base import fitting
from sk_nrsde._training import replay, train
from sk_nrsde.nn.regularizers import REGULARIZERS


class Tape(TorchDispatchMode):
    """Repeats operations on the same memory, without the Python code between them."""

    def __init__(self):
        super().__init__()
        self.calls, self.plays = [], 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        self.calls.append((operation, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def play(self):
        self.plays += 1
        for operation, args, kwargs, result in self.calls:
            fresh = operation(*args, **kwargs)
            for slot, value in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                if slot is not None and slot.data_ptr() != value.data_ptr():
                    slot.copy_(value)


@pytest.fixture
def tapes(monkeypatch):
    """Make cuda_graph=True replay on the CPU, and collect what it records."""
    recorded = []

    class Recorder:
        def __init__(self, generator):
            pass

        def rehearse(self, work):
            return work()

        def record(self, work):
            recorded.append(tape := Tape())
            with tape:
                return work(), tape.play

    def train_with_replay(*args):
        return train.train(*args[:-1], replay=True)

    def start():
        monkeypatch.setattr(train, "CudaRecorder", Recorder)
        monkeypatch.setattr(fitting, "train", train_with_replay)
        return recorded

    return start


@pytest.mark.parametrize("family", ["cde", "ancde", "gru-ode", "ode-rnn"])
def test_replay_trains_the_same_model(small, rng, tapes, family):
    X, y = [rng.normal(size=(2, n)) for n in rng.integers(2, 13, 22)], np.arange(22) % 3

    def fit():
        scoring = [EpochScoring("accuracy", on_train=True, name="seen")]
        settings = {"dropout": None, "engine": "torch", "batch_size": 4, "max_epochs": 8}
        return small(family, callbacks=scoring, **settings).fit(X, y, 1 + np.arange(22))

    usual, recorded, replayed = fit(), tapes(), fit()
    assert len(recorded) > 1
    assert sum(tape.plays for tape in recorded) > 15
    for name in ("train_loss", "seen"):
        assert_allclose(replayed.history_[:, name], usual.history_[:, name], rtol=1e-3)
    assert_allclose(replayed.predict_proba(X), usual.predict_proba(X), atol=1e-3)
    assert replayed.net_.replay_ is None


def test_the_number_of_graphs_is_bounded(small, rng, tapes, monkeypatch):
    monkeypatch.setattr(replay, "_MOST_GRAPHS", 2)
    X, recorded = [rng.normal(size=n) for n in range(2, 8)], tapes()
    small(dropout=None, engine="torch", batch_size=1).fit(X, np.arange(6) % 2)
    assert len(recorded) == 2


def assert_can_be_recorded(estimator, X, y):
    """A graph can hold no read of a value, and no tensor that is on the host."""
    model = estimator.set_params(max_epochs=1).fit(X, y).net_.module_.to("meta").train()
    [(_, control)] = estimator._encoder.chunks(estimator._predictor("predict").read(X))
    control = control.to("meta", torch.float32)
    with Tape() as tape:
        model(control).sum().backward()
    tensors = [x for x in tree_leaves(tape.calls) if isinstance(x, torch.Tensor) and x.ndim]
    assert {x.device.type for x in tensors} == {"meta"}


def test_each_family_can_be_recorded(small, family, waves):
    assert_can_be_recorded(small(family), *waves(length=3))


@pytest.mark.parametrize("dropout", REGULARIZERS)
def test_each_regulariser_can_be_recorded(small, waves, dropout):
    assert_can_be_recorded(small("ode", dropout=dropout), *waves(length=3))


def test_the_option_changes_nothing_on_the_cpu(small, waves):
    X, y = waves()
    assert_array_equal(*(small(cuda_graph=on).fit(X, y).predict_proba(X) for on in (True, False)))


@pytest.mark.parametrize(
    "params",
    [
        {"adjoint": True},
        {"solver": "milstein"},
        {"train_on_prefixes": True, "interpolation": "rectilinear"},
    ],
    ids=str,
)
def test_what_cannot_be_recorded_is_refused(small, waves, params):
    with pytest.raises(ValueError, match="cuda_graph=True cannot record"):
        small("lnsde", cuda_graph=True, **params).fit(*waves())
