"""Training until a model passes on the validation images, or it is clear that none will."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfp_robust.data import Split
from tfp_robust.errors import InputError
from tfp_robust.models.training import Diverged, Stage, run_stages
from tfp_robust.runner.progress import Progress
from tfp_robust.studies.harden.examples import Examples
from tfp_robust.studies.harden.settings import Effort, HardenSettings
from tfp_robust.studies.harden.step import hardening_step
from tfp_robust.studies.harden.subjects import Subject
from tfp_robust.studies.harden.validation import Fault, Scores, Validation

VALIDATED = (0.4, 0.6, 0.8, 1.0)
"""Shares of the epochs after which the model is attacked on the validation images."""

ADVICE = {
    "collapsed": "try a milder threat, a lower --learning-rate, more --epochs or more images",
    "overfitted": "raise --attack-steps",
    "weak": "try more --epochs or --attack-steps, or a milder threat",
    "no better": "go on with the original if that is enough, or try more --epochs or --attack-steps",
}


class NotHardened(InputError):
    """Training gave no model that passed on the validation images."""


class _Failed(Exception):
    def __init__(self, fault: Fault) -> None:
        self.fault = fault


@dataclass(frozen=True)
class Hardening:
    """Trains a `subject` in place."""

    subject: Subject
    data: Split
    validation: Validation
    settings: HardenSettings
    seed: int
    checkpoints: Path  # a folder
    progress: Progress

    def run(self) -> dict[str, Any]:
        """Leave the network with the chosen weights, and return the log of the training. Or raise `NotHardened`.

        After a collapse, or overfitting to the attack, it starts once more from the first weights with a remedy.
        """
        weights, new = self.subject.network.named_weights(), self.subject.before is None
        first = {name: variable.numpy() for name, variable in weights.items()}
        before = None if new else self.validation.scores(self.subject.predictor)
        if before:
            self.progress.say(f"Before, on validation images: {_described(before)}")
        effort = self.settings.effort(len(self.data.labels), new=new)
        faults: list[str] = []
        while True:
            try:
                log = self._attempt(effort, before, self.checkpoints / f"attempt-{len(faults)}.npz")
                return log | {"effort": asdict(effort), "before": before and asdict(before), "faults": faults}
            except _Failed as failed:
                kind, evidence = failed.fault
            if faults or kind in ("weak", "no better"):
                raise NotHardened(f"no model was saved, since on the validation images {evidence}: {ADVICE[kind]}")
            faults.append(evidence)
            effort = effort.stronger() if kind == "overfitted" else effort.gentler()
            remedy = "a stronger attack" if kind == "overfitted" else "a lower learning rate"
            self.progress.say(f"Starting again with {remedy}, since {evidence}")
            for name, variable in weights.items():
                variable.assign(first[name])

    def _attempt(self, effort: Effort, before: Scores | None, checkpoint: Path) -> dict[str, Any]:
        network, validated = self.subject.network, {math.ceil(share * effort.epochs) for share in VALIDATED}
        examples, best = Examples(network, self.settings, effort.attack_steps), _Best(network.named_weights())

        def after_epoch(epoch: int) -> dict[str, Any] | None:
            if epoch + 1 not in validated:
                return None
            scores = self.validation.scores(self.subject.predictor, examples)
            self.progress.say(f"Epoch {epoch + 1} of {effort.epochs}, on validation images: {_described(scores)}")
            fault = self.validation.fault(scores, before)
            if fault and fault.kind == "overfitted":  # a model does not recover from that
                raise _Failed(fault)
            if not fault:
                best.offer(scores.overall, epoch + 1, slack=self.validation.error)
            return {"validation": asdict(scores), "fault": fault}

        make: Callable = partial(hardening_step, network, examples, self.data.labels, self.settings.hardening, effort)
        with self.progress.job("  Training") as update:
            try:
                history = run_stages(
                    network,
                    self.data,
                    [Stage(effort.epochs, effort.batch_size, make)],
                    seed=self.seed,
                    checkpoint=checkpoint,
                    progress=update,
                    after_epoch=after_epoch,
                    kept=best.variables,
                )
            except Diverged:
                raise _Failed(Fault("collapsed", "it could not be scored, as its loss was no longer finite")) from None
        if not best.epoch:
            raise _Failed(Fault(*history[-1]["fault"]))
        best.restore()
        return {"history": history, "epoch": best.epoch}


class _Best:
    """The weights of the best epoch so far, in variables that a checkpoint holds."""

    def __init__(self, weights: dict[str, tf.Variable]) -> None:
        self._weights, self._copies = weights, {name: tf.Variable(weight) for name, weight in weights.items()}
        self._score, self._epoch = tf.Variable(0.0), tf.Variable(0)
        self.variables = {f"best/{name}": copy for name, copy in self._copies.items()}
        self.variables |= {"best-score": self._score, "best-epoch": self._epoch}

    @property
    def epoch(self) -> int:
        """From one, or zero if none was offered."""
        return int(self._epoch.numpy())

    def offer(self, score: float, epoch: int, slack: float) -> None:
        """A later epoch wins unless it is worse by more than `slack`, or the choice would follow the sample's luck."""
        if score >= self._score.numpy() - slack:
            self._score.assign(max(score, self._score.numpy()))
            self._epoch.assign(epoch)
            for name, copy in self._copies.items():
                copy.assign(self._weights[name])

    def restore(self) -> None:
        for name, copy in self._copies.items():
            self._weights[name].assign(copy)


def _described(scores: Scores) -> str:
    found = [f"{scores.clean:.1f} % clean", *(f"{value:.1f} % under {name}" for name, value in scores.worst.items())]
    return f"{', '.join(found)} (means over the classes)"
