"""Timing that a drifting machine cannot tilt: every side is warm, and the sides take turns."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

CLOSE = 1.15
"""A peer's set-up stays in the race if its trial took at most this many times the fastest peer's."""

Run = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From images and labels to one result for each image."""


@dataclass(frozen=True)
class Side:
    library: str
    setup: str
    run: Run
    share: float = 1.0  # of the images that its trial gets: less for one that is known to take minutes
    prime: Run | None = None  # runs off the clock before every timing


@dataclass(frozen=True)
class Race:
    ours: Side
    peers: Sequence[Side]
    judge: Callable[[np.ndarray, np.ndarray, np.ndarray], float]  # from images, labels and a side's results


def in_batches(run: Run, size: int) -> Run:
    def batched(images: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.concatenate([run(images[i : i + size], labels[i : i + size]) for i in range(0, len(images), size)])

    return batched


def hold(
    race: Race,
    images: np.ndarray,
    labels: np.ndarray,
    runs: int,
    progress: Callable[[float], None] = lambda share: None,
    clock: Callable[[], float] = time.perf_counter,
) -> list[dict[str, Any]]:
    """One row for each timing. Run 0 is the trial, which only chooses the peers for the `runs` that count."""

    def timed(side: Side, run: int) -> dict[str, Any]:
        count = len(images) if run else max(round(side.share * len(images)), 1)
        if side.prime:
            side.prime(images, labels)
        start = clock()
        results = side.run(images[:count], labels[:count])
        seconds = clock() - start
        quality = race.judge(images[:count], labels[:count], results)
        about = {"library": side.library, "setup": side.setup, "run": run, "n": count}
        return about | {"ms": 1000 * seconds / count, "quality": quality if np.isfinite(quality) else None}

    rows = []
    for side in (race.ours, *race.peers):
        side.run(images[:1], labels[:1])  # compiles
        rows.append(timed(side, 0))
    trials = [(side, row["ms"]) for side, row in zip(race.peers, rows[1:], strict=True)]
    fastest = min(ms for side, ms in trials if side.share == 1)
    sides = [race.ours, *(side for side, ms in trials if ms <= CLOSE * fastest)]
    for run in range(1, runs + 1):
        progress(run / (runs + 1))
        rows += [timed(side, run) for side in (sides if run % 2 else reversed(sides))]
    return rows
