"""Settle a fit by held-out answers: which weights the networks keep, and what each part counts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from sk_nrsde._base.choices import Choice
from sk_nrsde._linear_memory.linear_memory import LinearMemory, UnseenAnswers
from sk_nrsde._supervised.blending import Blend, blended, calibrated, usual_blend
from sk_nrsde._supervised.network_training import Trained, pooled
from sk_nrsde._supervised.tasks import Targets, Task

PART_WEIGHTS = Choice(
    "part_weights",
    "What each part's departure from the base rate counts, by its answers on unseen samples.",
)
HELD_OUT_LOSS = Choice(
    "held_out_loss",
    "The mean loss on those samples. One network answers for each, so all together do better.",
)
KEPT_EPOCHS = Choice("kept_epochs", "The networks' answers on unseen samples were best by then.")
NEW_SHARE = Choice(
    "new_share", "How much of this warm start's change each part keeps, by its unseen samples."
)

# In nats for the whole way. A few new series must argue well to outweigh many earlier ones.
_COST_OF_STRAYING = 8.0


class Measured(NamedTuple):
    """A blend, with the whole model's held-out answers and what a user is shown of them."""

    blend: Blend
    answers: UnseenAnswers | None
    choices: dict[str, object]


class CorrectedMemory(NamedTuple):
    """A memory that has taken some `share` of a warm start's correction, and its answers."""

    share: float
    memory: LinearMemory
    answers: UnseenAnswers


@dataclass(frozen=True)
class Referee:
    """Scores held-out answers against the `targets` that they are for."""

    task: Task
    targets: Targets
    chances: ndarray  # that each sample has an answer of the memory's head

    def measured(self, memory: UnseenAnswers | None, network: UnseenAnswers) -> Measured:
        """Blend and calibrate the parts, and score them on the samples that both have answered."""
        rows = np.intersect1d(memory.rows, network.rows) if memory else network.rows
        if not len(rows):
            blend = usual_blend(self.targets, memory is not None)
            return Measured(blend, None, {PART_WEIGHTS.name: _weights(blend, memory is not None)})
        evidence = self._evidence(rows)
        of_network = _at(network, rows)
        blend = calibrated(of_network, self.task, evidence)[0]
        answers = {
            "base rate": np.broadcast_to(evidence.base_rate, of_network.shape),
            "network": blend.of(0, of_network),
        }
        if memory:
            answers["memory"] = _at(memory, rows)
            is_shared = np.isin(memory.rows, rows)
            with_gaps = np.full_like(memory.outputs, np.nan)
            with_gaps[is_shared] = _at(network, memory.rows[is_shared])
            blend = blended(memory.outputs, with_gaps, self.task, self._evidence(memory.rows))
        answers["whole"] = blend.of(answers.get("memory", 0), of_network)
        losses = {name: self.task.mean_loss(x, evidence) for name, x in answers.items()}
        choices: dict[str, object] = {
            PART_WEIGHTS.name: _weights(blend, memory is not None),
            HELD_OUT_LOSS.name: rounded(losses),
        }
        return Measured(blend, UnseenAnswers(rows, answers["whole"]), choices)

    def continued(
        self,
        blend: Blend,
        memories: Sequence[CorrectedMemory],
        networks: Sequence[Trained],
        steps: ndarray,
    ) -> tuple[int, int]:
        """Choose how far a warm start moves each part: which of `memories`, and which candidate.

        The candidates lie at `steps` of the way, of which the first is the likeliest. The `blend`
        is not fitted here, since the earlier parts may have seen these samples.
        """
        answers = [pooled(networks, n) for n in range(len(steps))]
        rows = answers[0].rows
        if memories:
            rows = np.intersect1d(memories[0].answers.rows, rows)
        remembered = [_at(x.answers, rows) for x in memories] or [np.zeros(1)]
        strayed = [abs(x.share - steps[0]) for x in memories] or [0]
        costs = _COST_OF_STRAYING * np.add.outer(strayed, np.abs(steps - steps[0]))
        if len(rows):
            evidence = self._evidence(rows)
            for k, n in np.ndindex(costs.shape):
                outputs = blend.of(remembered[k], _at(answers[n], rows))
                costs[k, n] += self.task.misfit(outputs, evidence)[0]
        k, n = np.unravel_index(costs.argmin(), costs.shape)
        return int(k), int(n)

    def _evidence(self, rows: ndarray) -> Targets:
        some = self.targets.take(rows)
        return some._replace(weight=some.weight / self.chances[rows]).as_evidence()


def steps_of_warm_start(new: float, earlier: float) -> ndarray:
    """The shares of its change that a warm start may keep. The first is the new samples' share."""
    return np.array([new / (new + earlier), 0, 0.25, 0.5, 0.75, 1])


def _weights(blend: Blend, has_memory: bool) -> dict[str, float]:
    return rounded({"network": blend.network} | ({"memory": blend.memory} if has_memory else {}))


def _at(answers: UnseenAnswers, rows: ndarray) -> ndarray:
    order = np.argsort(answers.rows)
    return answers.outputs[order[np.searchsorted(answers.rows, rows, sorter=order)]]


def rounded(numbers: dict[str, float]) -> dict[str, float]:
    """The `numbers` with the digits that are worth showing."""
    return {name: float(f"{x:.4g}") for name, x in numbers.items()}
