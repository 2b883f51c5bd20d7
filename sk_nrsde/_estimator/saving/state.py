"""What is saved of an estimator, and how it is put back."""

import dataclasses
import warnings
from numbers import Number
from typing import Any, ClassVar

import numpy as np
import torch

from sk_nrsde._estimator.saving.codec import Codec
from sk_nrsde._estimator.saving.migrations import FORMAT, migrated
from sk_nrsde._training.net import Net

_OUTPUT_CONFIG = "_sklearn_output_config"


class Persistent:
    """Goes first among an estimator's bases. A subclass lists its fit, and rebuilds its net."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    net_: Any
    _fitted_with: dict[str, Any]

    _SAVED: ClassVar[tuple[str, ...]] = ()
    """The attributes that are saved, if set. The format has them without the outer underscores."""
    _REBUILT: ClassVar[tuple[str, ...]] = ()
    """The others that belong to a fit."""

    def _fit_state(self) -> dict[str, Any] | None:
        if "net_" not in vars(self):
            return None
        weights = self.net_.module_.state_dict()
        return {
            **{name.strip("_"): vars(self)[name] for name in self._SAVED if name in vars(self)},
            "parameters": self._fitted_with,
            "device": str(self.net_.device),
            "weights": {name: tensor.cpu().numpy() for name, tensor in weights.items()},
            "epochs": [_as_log(row) for row in self.net_.history],
        }

    def _new_net(self, fit: dict[str, Any]) -> tuple[type[Net], torch.nn.Module]:
        """The class of the net, and a module of the fitted shape. `_SAVED` is in place."""
        raise NotImplementedError

    def _restore_rest(self, fit: dict[str, Any]) -> None:
        """Set `_REBUILT`, once `net_` is in place."""

    @torch.inference_mode(False)
    def _restore_fit(self, fit: dict[str, Any], device: torch.device | None) -> None:
        self.__dict__.update({x: fit[x.strip("_")] for x in self._SAVED if x.strip("_") in fit})
        # The model has the parameters of its fit, whatever they have been set to since.
        self._fitted_with = fit["parameters"]
        current = {name: getattr(self, name) for name in self._fitted_with}
        self._set_parameters(self._fitted_with)
        net_class, module = self._new_net(fit)
        self._set_parameters(current)
        module.load_state_dict({name: torch.tensor(x) for name, x in fit["weights"].items()})
        self.net_ = net_class.around(module, fit["epochs"], device or _nearest(fit["device"]))
        self.history_ = self.net_.history
        self._restore_rest(fit)

    def _parameters(self) -> dict[str, Any]:
        return {x.name: getattr(self, x.name) for x in dataclasses.fields(self)}

    def _set_parameters(self, values: dict[str, Any]) -> None:
        """Those that a subclass has added take their defaults."""
        known = self._parameters()
        if unknown := values.keys() - known.keys():
            raise TypeError(f"{type(self).__name__} has no parameters {sorted(unknown)}")
        self.__dict__.update(known | values)

    def _described(self, codec: Codec, **replaced: Any) -> dict[str, Any]:
        """The whole state, with some parameters `replaced`."""
        return {
            "format": FORMAT,
            "parameters": codec.encode(self._parameters() | replaced, "parameters"),
            "output": codec.encode(vars(self).get(_OUTPUT_CONFIG), "output"),
            "fit": codec.encode(self._fit_state(), "fit"),
        }

    def _restore(self, tree: dict[str, Any], codec: Codec, device: torch.device | None) -> None:
        """Fill a blank object."""
        tree = migrated(tree, self._parameters())
        self._set_parameters(codec.decode(tree["parameters"]))
        getattr(self, "__post_init__", lambda: None)()
        if tree["output"] is not None:
            setattr(self, _OUTPUT_CONFIG, codec.decode(tree["output"]))
        if tree["fit"] is not None:
            self._restore_fit(codec.decode(tree["fit"]), device)

    def __getstate__(self) -> dict[str, Any]:
        codec = Codec()
        tree = self._described(codec)
        own = {*tree["parameters"], *self._SAVED, *self._REBUILT, _OUTPUT_CONFIG}
        own |= {"net_", "history_", "_fitted_with"}
        # What a subclass, a user or a meta-estimator has attached.
        others = {name: value for name, value in vars(self).items() if name not in own}
        return {**tree, "arrays": codec.arrays, "objects": codec.objects, "others": others}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format(state.get("format"), f"This pickle of a {type(self).__name__}")
        self.__dict__.update(state["others"])  # A subclass's parameters, for sktime's constructor.
        self._restore(state, Codec(state["arrays"], state["objects"]), None)
        self.__dict__.update(state["others"])


def check_format(version: Any, what: str) -> None:
    """Refuse a state that this release cannot read."""
    if not isinstance(version, int) or version < 1:
        raise ValueError(f"{what} has no format version that sk_nrsde knows; got {version!r}.")
    if version > FORMAT:
        raise ValueError(
            f"{what} has format {version}, from a newer sk_nrsde, and this one reads up to "
            f"{FORMAT}. Upgrade sk_nrsde."
        )


def _nearest(name: str) -> torch.device:
    """The device of the fit if this machine has it, or else the CPU."""
    device = torch.device(name)
    if device.type != "cuda" or (device.index or 0) < torch.cuda.device_count():
        return device
    warnings.warn(f"The model was on {name}, which is not here, so it is on the CPU.", stacklevel=2)
    return torch.device("cpu")


def _as_log(entry: Any) -> Any:
    """A row of skorch's history. Callbacks may have put anything there, which is kept as text."""
    if isinstance(entry, dict):
        return {str(key): _as_log(item) for key, item in entry.items()}
    if isinstance(entry, list | tuple):
        return [_as_log(item) for item in entry]
    if isinstance(entry, np.generic | np.ndarray | torch.Tensor):
        return _as_log(entry.tolist())
    return entry if entry is None or isinstance(entry, Number | str) else repr(entry)
