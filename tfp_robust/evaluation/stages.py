"""Run attacks on some images, and hand all that they find to the judge."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from threading import Event

import numpy as np

from tfp_robust.attacks.halving import Halving
from tfp_robust.attacks.suite import Stage
from tfp_robust.core.arrays import batches
from tfp_robust.core.attack import Attack
from tfp_robust.core.goals import UnderAlarm
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.threat import Threat
from tfp_robust.errors import blamed_on
from tfp_robust.evaluation.outcomes import Arrays, Outcomes
from tfp_robust.evaluation.threads import in_order, thread_count
from tfp_robust.files import derive_seed


def run_attack(
    outcomes: Outcomes, name: str, attack: Attack, predictor: Predictor, threats: Sequence[Threat], seed: int
) -> None:
    """Any attack, from the smallest budget up. A deterministic classifier's image leaves once it is broken."""
    images, labels = outcomes.images, outcomes.labels
    final = labels.ndim == 1 and not outcomes.predictor.varies(images)
    for batch in batches(images):
        left = np.arange(len(labels))[batch]
        left = left[outcomes.clean.correct[batch]] if final else left
        for threat in threats:
            if len(left):
                own_seed = derive_seed(seed, name, batch.start, threat.epsilon)
                predictor.reseed(own_seed)
                with blamed_on(f"the attack {name} failed"):
                    made = attack.verdict(predictor, images[left], labels[left], threat, seed=own_seed)
                    rows = outcomes.add(name, np.asarray(made, np.float32), threat, left)
                left = left[rows.correct] if final else left


def run_stages(outcomes: Outcomes, stages: Sequence[Stage], seed: int, progress: Callable[[float], None]) -> None:
    """Stages of the suite. Each sees only what those that it comes after have found, and has draws of its own.

    So the result is the same whether they run in turn or side by side. `progress` is told the share that is done.
    """
    every, before = slice(0, len(outcomes.labels)), outcomes.fork(seed)

    def run(number: int, earlier: list[Arrays], stopped: Event) -> Arrays:
        own = before.fork(derive_seed(seed, number, "judge"))
        for found in earlier:
            own.join(every, found)
        known = len(own.rows)
        _run_stage(own, stages[number], derive_seed(seed, number), stopped)
        return own.since(known)

    needs = [
        [n for n, other in enumerate(stages[:number]) if stage.needs(other)] for number, stage in enumerate(stages)
    ]
    for done, found in enumerate(in_order(run, needs, thread_count(outcomes.predictor, outcomes.images)), 1):
        outcomes.join(every, found)
        progress(done / len(stages))


def _run_stage(outcomes: Outcomes, stage: Stage, seed: int, stopped: Event) -> None:
    levels = _levels(outcomes, stage)
    if not len(numbers := np.flatnonzero(levels >= 0)):
        return

    def submit(rows: np.ndarray, made: np.ndarray, threat: Threat, surely: bool) -> np.ndarray:
        if stopped.is_set():
            raise CancelledError
        judged = outcomes.add(stage.name, made, threat, numbers[rows])
        return outcomes.succeeded(judged, threat, surely=surely) | stage.every_budget

    rounds = [
        replace(each, predictor=each.predictor.fork(derive_seed(seed, place)))
        for place, each in enumerate(stage.schedule.rounds)
    ]
    worth = outcomes.standing(stage.threats, stage.after) if stage.afresh else levels
    images, labels = outcomes.images[numbers], outcomes.labels[numbers]
    schedule = replace(stage.schedule, rounds=rounds)
    Halving(schedule, outcomes.predictor, images, labels, stage.threats, levels[numbers], submit, seed).run(
        worth[numbers]
    )


def _levels(outcomes: Outcomes, stage: Stage) -> np.ndarray:
    """The place among the stage's threats at which each image starts, or -1."""
    threats = stage.threats
    if stage.every_budget:
        return np.full(len(outcomes.labels), len(threats) - 1)
    if isinstance(threats[0].goal, UnderAlarm):  # where no error is known, a quiet one is out of reach
        fooled = ~outcomes.worst(threats[-1]).seen_correct.to_numpy() & outcomes.clean.correct.to_numpy()
        return np.where(fooled, outcomes.standing(threats), -1)
    return outcomes.standing(threats, [stage.name] if stage.afresh else [stage.name, *stage.after]) - stage.lower
