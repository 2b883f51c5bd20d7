"""NRSDE in a generative model, where the data say when the state was off."""

import torch
from torch import Tensor

from sk_nrsde.nn._draws import Draws
from sk_nrsde.nn.gates import RenewalGate, markov_chain


def draw_gate(
    gate: RenewalGate, dt: Tensor, size: int, draws: Draws, first: Tensor | None = None
) -> Tensor:
    """The (steps + 1, rows, size) gate at every node, from the state `first` or else on."""
    turn_off, stay_off = (x[..., None] for x in gate._transitions(dt))
    return markov_chain(draws.uniform(dt, size), turn_off, stay_off, first).to(dt.dtype)


def infer_gate(
    gate: RenewalGate, dt: Tensor, evidence: Tensor, draws: Draws
) -> tuple[Tensor, Tensor]:
    """A gate that heeds `evidence`, and its (rows,) ``log prior - log proposal``.

    `evidence` (steps, rows, size) is the log likelihood ratio of off to on in each step. A gate
    from the prior would freeze the state while the data move, and pass that off as noise.
    """
    # A step's draw decides the state in the next one.
    evidence = torch.cat([evidence[1:], torch.zeros_like(evidence[:1])]).clamp(-30, 10)
    odds = [x[..., None].double().logit(1e-12) for x in gate._transitions(dt)]
    turn_off, stay_off = ((x + evidence).sigmoid() for x in odds)
    state = markov_chain(draws.uniform(dt, evidence.shape[2]), turn_off, stay_off)
    prior_odds = torch.where(state[:-1] > 0, odds[0], odds[1])
    sign = 1 - 2 * state[1:]
    log_prior = torch.nn.functional.logsigmoid(sign * prior_odds)
    log_proposal = torch.nn.functional.logsigmoid(sign * (prior_odds + evidence))
    return state.to(dt.dtype), (log_prior - log_proposal).sum((0, 2))
