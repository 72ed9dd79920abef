"""Timing that a drifting machine cannot tilt: every side is warm, and the sides take turns."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

CLOSE = 1.15
"""A peer's set-up stays in the race if its trial took at most this many times the fastest peer's."""

Run = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From images and labels to one result for each image."""

Judge = Callable[[np.ndarray, np.ndarray, np.ndarray], float]
"""From images, labels and a side's results to their quality."""

Timings = dict[str, list[dict[str, Any]]]
"""For each task, a row for each timing of our side and of its peers."""


@dataclass(frozen=True)
class Side:
    """One library in one set-up."""

    library: str
    setup: str
    run: Run
    share: float = 1.0  # of the images that its trial gets: less for one that is known to take minutes
    prime: Run | None = None  # runs off the clock before every timing

    def row(self, run: int, count: int, seconds: float, quality: float) -> dict[str, Any]:
        """The record of one timing on `count` images."""
        about = {"library": self.library, "setup": self.setup, "run": run, "n": count}
        return about | {"ms": 1000 * seconds / count, "quality": quality if np.isfinite(quality) else None}


@dataclass(frozen=True)
class Race:
    """Our side of one or more tasks, by their names, against peers that are timed once for all of them."""

    ours: Mapping[str, Side]
    peers: Sequence[Side]
    judge: Judge

    def hold(
        self,
        tasks: Collection[str],
        images: np.ndarray,
        labels: np.ndarray,
        runs: int,
        progress: Callable[[float], None] = lambda share: None,
        clock: Callable[[], float] = time.perf_counter,
    ) -> Timings:
        """Time these `tasks`. Run 0 is the trial, which only chooses the peers for the `runs` that count."""
        timings: Timings = {task: [] for task in tasks}

        def timed(side: Side, run: int) -> float:
            count = len(images) if run else max(round(side.share * len(images)), 1)
            if not run:
                side.run(images[:1], labels[:1])  # compiles
            if side.prime:
                side.prime(images, labels)
            start = clock()
            results = side.run(images[:count], labels[:count])
            seconds = clock() - start
            row = side.row(run, count, seconds, self.judge(images[:count], labels[:count], results))
            for task in tasks:
                if side in (self.ours[task], *self.peers):
                    timings[task].append(row)
            return row["ms"]

        ours = [self.ours[task] for task in tasks]
        for side in ours:
            timed(side, 0)
        trials = [(side, timed(side, 0)) for side in self.peers]
        fastest = min(ms for side, ms in trials if side.share == 1)
        sides = [*ours, *(side for side, ms in trials if ms <= CLOSE * fastest)]
        for run in range(1, runs + 1):
            progress(run / (runs + 1))
            for side in sides if run % 2 else reversed(sides):
                timed(side, run)
        return timings


@dataclass(frozen=True)
class LongRace:
    """One side of ours, whose results are whether each image stays right, against a peer that takes minutes.

    The peer runs once, in `stages`. Each takes the images that the one before gave, and ends the task of its name.
    """

    ours: Side
    stages: Mapping[str, Side]
    judge: Judge  # of the peer's images

    def hold(
        self,
        tasks: Collection[str],
        images: np.ndarray,
        labels: np.ndarray,
        runs: int,
        progress: Callable[[float], None] = lambda share: None,
        clock: Callable[[], float] = time.perf_counter,
    ) -> Timings:
        """Time these `tasks`. Ours has a trial, and then half of its `runs` before the peer's run and half after."""

        def timed(run: int) -> dict[str, Any]:
            progress(run / (runs + 1))
            start = clock()
            right = self.ours.run(images, labels)
            return self.ours.row(run, len(images), clock() - start, 100 * float(right.mean()))

        ours = [timed(run) for run in range(runs // 2 + 1)]
        made, seconds, peer = images, 0.0, {}
        for task, stage in self.stages.items():
            if any(wanted not in peer for wanted in tasks):
                start = clock()
                made = stage.run(made, labels)
                seconds += clock() - start
                peer[task] = stage.row(1, len(images), seconds, self.judge(images, labels, made))
        ours += [timed(run) for run in range(len(ours), runs + 1)]
        return {task: [*ours, peer[task]] for task in tasks}


def in_batches(run: Run, size: int) -> Run:
    """`run` on at most `size` images at a time."""

    def batched(images: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.concatenate([run(images[i : i + size], labels[i : i + size]) for i in range(0, len(images), size)])

    return batched
