"""Neural differential equations in plain torch."""

from sk_nrsde.nn.attention import Attention
from sk_nrsde.nn.controls import Control, discretize
from sk_nrsde.nn.fields import CDEField, ODEField
from sk_nrsde.nn.gates import RenewalGate, renewal_rates
from sk_nrsde.nn.itd import ITDNoise
from sk_nrsde.nn.paths import Path, interpolate
from sk_nrsde.nn.recurrent_fields import GRUODEField, ODERNNField
from sk_nrsde.nn.sde_fields import GeneralSDEField, SDEField
from sk_nrsde.nn.sdeint import nrsdeint
from sk_nrsde.nn.stepper import solve

__all__ = [
    "Attention",
    "CDEField",
    "Control",
    "GRUODEField",
    "GeneralSDEField",
    "ITDNoise",
    "ODEField",
    "ODERNNField",
    "Path",
    "RenewalGate",
    "SDEField",
    "discretize",
    "interpolate",
    "nrsdeint",
    "renewal_rates",
    "solve",
]
