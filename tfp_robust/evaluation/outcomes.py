"""What a model says of every candidate, with the draws that choose kept apart from the draws that judge."""

import math
from collections.abc import Collection, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from tfp_robust.core.arrays import Array, batches, take
from tfp_robust.core.goals import UnderAlarm
from tfp_robust.core.predictor import Predictor, margin
from tfp_robust.core.regions import REGIONS
from tfp_robust.core.threat import Threat, distance
from tfp_robust.evaluation import iou
from tfp_robust.files import derive_seed

SURE = 2.0
"""The standard errors by which a random model must be wrong before an image counts as broken for good."""

CLOSE, CLOSE_CALLS = 6.0, 7
"""A candidate within so many standard errors of the boundary is shown so many more times before it steers anything."""

CHOOSING_SEED = derive_seed(0, "choosing")
"""All candidates are seen from this seed. On draws of their own, the luckiest would often beat the most harmful."""

BROKEN_FRAME = 0.05
"""The share of right pixels up to which a frame counts as broken."""

SAMPLED_PIXELS = 1200
"""About the most pixels of a frame whose uncertainty is kept."""

Arrays = dict[str, Any]
"""Rows and candidates as NumPy arrays by name, which a file can hold."""


class Outcomes:
    """The result of `evaluate`: one row for each image, threat and attack, and the `checks`.

    A row has the `image`'s number, the `attack`, its threat's `norm` and `epsilon`, the change's size in each region,
    the predicted `label`, whether it is `correct`, its `margin`, and the scores of uncertainty. A candidate is shown
    to a random model twice. Columns that start with `seen_` come from the first time, and may steer an attack or a
    choice. The others come from the second, and are only ever counted. Of the candidates themselves, only
    each image's most harmful one under each threat in `keep` is kept.
    """

    def __init__(self, predictor: Predictor, images: Array, labels: np.ndarray, keep: Collection[Threat] = ()) -> None:
        self.predictor, self.images, self.labels, self._keep = predictor, images, labels, keep
        self.tries = np.zeros(len(labels), int)  # that each image survived, if its candidate was submitted again
        self._kept: dict[int, np.ndarray] = {}  # candidates, by the number of their row
        self._room = len(labels)  # for so many, before the harmless ones are dropped
        self.checks: list[dict[str, Any]] = []
        self._parts: list[pd.DataFrame] = []

    @cached_property
    def clean(self) -> pd.DataFrame:
        """The rows of the unchanged images."""
        return self._judged_twice("clean", self.images, Threat(epsilon=0.0), np.arange(len(self.labels)))

    @property
    def draws(self) -> int:
        """Behind each prediction."""
        return self.predictor.draws(self.images)

    @property
    def black_box(self) -> bool:
        """Whether the model only answered queries, so that no attack had its gradients."""
        return not self.predictor.facts.gradients

    @property
    def rows(self) -> pd.DataFrame:
        """Those of all attacks, after the clean ones."""
        self._parts = [pd.concat(self._parts, ignore_index=True)] if len(self._parts) > 1 else self._parts
        return self._parts[0] if self._parts else self.clean

    def judge(self, changed: Array, threat: Threat | None = None, numbers: np.ndarray | None = None) -> pd.DataFrame:
        """Rows for `changed` copies of the images, or of those with these `numbers`. They join no worst case."""
        numbers = np.arange(len(self.labels)) if numbers is None else numbers
        images = take(self.images, numbers)
        if threat:
            threat.check(changed, images)
        sizes = {norm: distance(changed, images, norm) for norm in REGIONS}
        return pd.DataFrame({"image": numbers, **sizes, **self._predictions(changed, self.labels[numbers])})

    def add(self, attack: str, candidates: Array, threat: Threat, numbers: np.ndarray | None = None) -> pd.DataFrame:
        """The same for the candidates of an `attack`, which compete for the worst case from now on."""
        self._parts = self._parts or [self.clean]
        numbers = np.arange(len(self.labels)) if numbers is None else numbers
        first = sum(map(len, self._parts))
        self._parts.append(rows := self._judged_twice(attack, candidates, threat, numbers))
        if self._keep:
            self._kept |= {row: image.copy() for row, image in enumerate(candidates[:], first)}
        if len(self._kept) > self._room:
            self._drop_harmless()
        return rows

    def _drop_harmless(self) -> None:
        worst = {row for threat in self._keep for row in self.worst(threat).index}
        self._kept = {row: image for row, image in self._kept.items() if row in worst}
        self._room = len(self._kept) + 2 * len(self.labels)

    def kept(self, threat: Threat, numbers: np.ndarray | None = None) -> np.ndarray:
        """The images behind `worst(threat)`, or those with these `numbers`. The threat must be one to `keep`."""
        rows = self.worst(threat) if numbers is None else self.worst(threat).iloc[numbers]
        found = self.images[rows.image.to_numpy()]
        for place in np.flatnonzero(rows.attack != "clean"):
            found[place] = self._kept[rows.index[place]]
        return found

    def forget(self, first: int) -> None:
        """Drop the candidates of the images from this number on."""
        images = self.rows.image.to_numpy()
        self._kept = {row: image for row, image in self._kept.items() if images[row] < first}

    def part(self, images: slice) -> Self:
        """The outcomes of these images alone, numbered from zero."""
        rows, numbers = self.rows[self.rows.image.between(images.start, images.stop - 1)], np.r_[images]
        part = type(self)(self.predictor, take(self.images, numbers), self.labels[images], self._keep)
        part._kept = {new: self._kept[old] for new, old in enumerate(rows.index) if old in self._kept}
        rows = rows.assign(image=rows.image - images.start).reset_index(drop=True)
        part.clean, part._parts = rows[rows.attack == "clean"], [rows]
        return part

    def fork(self, seed: int) -> Self:
        """A copy that is added to apart from this one, and that judges on draws of its own."""
        forked = copy(self)
        forked.predictor, forked._parts, forked._kept = self.predictor.fork(seed), [self.rows], dict(self._kept)
        forked.tries = self.tries.copy()
        return forked

    def since(self, row: int) -> Arrays:
        """All that was added from this `row` on, as plain arrays that `join` takes."""
        self._drop_harmless()
        found = {str(name): np.asarray(column) for name, column in self.rows[row:].items()}
        found |= {name: found[name].astype(str) for name in ("attack", "norm")}
        kept = {number - row: image for number, image in self._kept.items() if number >= row}
        return found | {"kept_rows": np.array(list(kept), int), "kept": np.array([*kept.values()]), "tries": self.tries}

    def join(self, images: slice, found: Mapping[str, np.ndarray]) -> None:
        """Take in what was `found` for a `part`."""
        self._kept |= dict(zip(len(self.rows) + found["kept_rows"], found["kept"], strict=True))
        rows = pd.DataFrame({name: found[name] for name in self.clean.columns})
        self._parts = [self.rows, rows.assign(image=rows.image + images.start)]
        self.tries[images] = found["tries"]

    def _judged_twice(self, attack: str, candidates: Array, threat: Threat, numbers: np.ndarray) -> pd.DataFrame:
        if self.predictor.varies(self.images):
            chooser = copy(self)
            chooser.predictor = self.predictor.fork(CHOOSING_SEED)
            seen, judged = chooser.judge(candidates, threat, numbers), self.judge(candidates, None, numbers)
            if self.labels.ndim == 1:
                seen = chooser._seen_again(seen, candidates)
        else:
            seen = judged = self.judge(candidates, threat, numbers)
        rows = judged.join(seen.drop(columns=["image", *REGIONS]).add_prefix("seen_"))
        return rows.assign(attack=attack, norm=threat.norm, epsilon=threat.epsilon)

    def _seen_again(self, seen: pd.DataFrame, candidates: Array) -> pd.DataFrame:
        """With each close call replaced by the median of several, or else the luckiest candidate would be chosen."""
        lead, error = self._lead(seen.margin, seen.confidence, seen.variance)
        close = np.flatnonzero(np.abs(lead) < CLOSE * error)
        if not len(close):
            return seen
        shown, numbers = take(candidates, close), seen.image.to_numpy()[close]
        calls = pd.concat([self.judge(shown, None, numbers).set_index(close) for _ in range(CLOSE_CALLS)])
        middle = calls.sort_values("margin", kind="stable").groupby(level=0).nth(CLOSE_CALLS // 2)
        return pd.concat([seen.drop(index=close), middle]).sort_index()

    def _lead(self, margin: pd.Series, confidence: pd.Series, variance: pd.Series) -> tuple[pd.Series, pd.Series]:
        """By how much the predicted class leads in probability, and about the standard error of that."""
        return -confidence * np.expm1(-margin.abs()), np.sqrt(2 * variance / self.draws)

    def _predictions(self, changed: Array, labels: np.ndarray) -> dict[str, Any]:
        outputs = self.predictor.predict(changed)
        correct, confidence = outputs["label"] == labels, outputs.pop("probabilities").max(axis=-1)
        margins = margin(outputs.pop("log_probabilities"), labels).numpy()
        return outputs | {"correct": correct, "accuracy": correct * 1.0, "confidence": confidence, "margin": margins}

    def _within(self, threat: Threat, attacks: Collection[str] | None) -> pd.Series:
        """Whether each row is within `threat`, and is clean or from one of the `attacks` if any are named."""
        rows = self.rows
        own = rows.norm.isin(threat.norms)
        if threat.physical:  # it has no measure of a change, but each row was held to the threat that it names
            allowed = (rows.attack == "clean") | (own & (rows.epsilon <= threat.epsilon))
        else:
            allowed = threat.allows(rows[threat.norm])
        if attacks is not None:
            allowed &= (rows.attack == "clean") | (rows.attack.isin(attacks) & own)
        return allowed

    def worst(self, threat: Threat, attacks: Collection[str] | None = None) -> pd.DataFrame:
        """For each image in order, the row within `threat` that was seen to come nearest to its goal.

        The clean image always competes. In a ball, so does a candidate from another region, unless `attacks` are named.
        """
        by = f"seen_{threat.goal.score}" if isinstance(threat.goal, UnderAlarm) else "seen_margin"
        places = np.flatnonzero(self._within(threat, attacks))
        score, right, image = (self.rows[name].to_numpy()[places] for name in (by, "seen_correct", "image"))
        order = np.lexsort([score, right, image])
        return self.rows.take(places[order[np.unique(image[order], return_index=True)[1]]])

    def made(self, attack: str, threat: Threat) -> pd.DataFrame:
        """For each image in order, the last row that `attack` made under `threat`, or else the clean one."""
        rows = self.rows[self._within(threat, [attack])]
        rows = rows[(rows.attack == "clean") | (rows.epsilon == threat.epsilon)]
        return rows.drop_duplicates("image", keep="last").sort_values("image")

    def succeeded(self, rows: pd.DataFrame, threat: Threat, *, surely: bool = False) -> np.ndarray:
        """Whether each of these rows was seen to reach the threat's goal; or `surely`, by more than the draws' luck."""
        wrong = ~rows.seen_correct.to_numpy()
        if surely and self.labels.ndim == 1 and self.predictor.varies(self.images):
            lead, error = self._lead(rows.seen_margin, rows.seen_confidence, rows.seen_variance)
            wrong = wrong & (lead > SURE * error).to_numpy()
        if isinstance(threat.goal, UnderAlarm):
            return wrong & threat.goal.quiet(rows[f"seen_{threat.goal.score}"].to_numpy())
        return wrong

    def standing(self, threats: Sequence[Threat], attacks: Collection[str] | None = None) -> np.ndarray:
        """For each image, the last place in the rising `threats` at which `attacks` have had no success, or -1.

        On a random model a narrow error may be luck, so there it is the place above until the error there is sure.
        """
        rows = self.rows[self._within(threats[-1], attacks)]
        rows = rows[self.succeeded(rows, threats[-1])]

        def levels(rows: pd.DataFrame) -> np.ndarray:
            smallest = np.full(len(self.labels), np.inf)
            np.minimum.at(smallest, rows.image, rows[threats[0].norm])
            return np.sum([~threat.allows(smallest) for threat in threats], axis=0) - 1

        if self.labels.ndim > 1 or not self.predictor.varies(self.images):
            return levels(rows)
        return np.minimum(
            levels(rows[self.succeeded(rows, threats[-1], surely=True)]), levels(rows[rows.attack != "clean"]) + 1
        )


class TargetOutcomes(Outcomes):
    """The same where the labels are an attacker's targets. A row is `correct` unless the model gives its target."""

    def _predictions(self, changed: Array, labels: np.ndarray) -> dict[str, Any]:
        found = super()._predictions(changed, labels)
        return found | {"correct": ~found["correct"], "accuracy": 1 - found["accuracy"], "margin": -found["margin"]}


class PixelOutcomes(Outcomes):
    """The same for a segmenter. `accuracy` and `margin` are the share of a frame's pixels that are right.

    `counts` holds what IoU is made from. `wrong` and the scores of uncertainty hold a regular sample of the pixels.
    """

    SCORES = ("entropy", "mutual_information")

    @cached_property
    def classes(self) -> int:
        """How many the segmenter has."""
        return self.predictor(self.images[:1]).shape[-1]

    def _predictions(self, changed: Array, labels: np.ndarray) -> dict[str, Any]:
        step = max(math.ceil(math.sqrt(labels[0].size / SAMPLED_PIXELS)), 4)
        columns: dict[str, list[np.ndarray]] = {name: [] for name in ("counts", "wrong", *self.SCORES)}
        for rows in batches(changed):
            said, masks = self.predictor.predict(changed[rows], "label", *self.SCORES), labels[rows]
            columns["counts"] += list(iou.counts(masks, said["label"], self.classes))
            said["wrong"], known = said.pop("label") != masks, masks[:, ::step, ::step] >= 0
            for name, values in said.items():
                columns[name] += [frame[kept] for frame, kept in zip(values[:, ::step, ::step], known, strict=True)]
        right, total, _ = np.sum(columns["counts"], axis=2).T
        accuracy = right / np.maximum(total, 1)
        return columns | {"correct": accuracy > BROKEN_FRAME, "accuracy": accuracy, "margin": accuracy}

    def lowest_iou(self, threat: Threat) -> pd.DataFrame:
        """For each frame in order, a row within `threat`, such that the mean IoU of all was seen to be low."""
        sets = self.rows[self._within(threat, None)][["attack", "epsilon"]].drop_duplicates().itertuples(index=False)
        made = [self.worst(threat), *(self.made(name, Threat(epsilon=min(e, threat.epsilon))) for name, e in sets)]
        chosen = iou.most_harmful(np.stack([np.stack(rows.seen_counts) for rows in made]))
        return self.rows.loc[[made[index].index[frame] for frame, index in enumerate(chosen)]]
