"""What each task of `task_list.TASKS` races."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count
from typing import Any

import eagerpy
import numpy as np
import tensorflow as tf

from tfp_robust import models
from tfp_robust.attacks import SPSA, Attack, DirectSquare, MinimalAttack, Threat
from tfp_robust.attacks.losses import CrossEntropy
from tfp_robust.attacks.queries import ascent
from tfp_robust.catalog import HEADLINE
from tfp_robust.core import precision
from tfp_robust.core.predictor import Predictor, log_mean_probability
from tfp_robust.core.threat import distance
from tfp_robust.evaluation import search
from tfp_robust.models.training import make_step
from tfp_robust.runner.settings import Settings
from tfp_robust.studies.benchmark import peers
from tfp_robust.studies.benchmark.race import LongRace, Race, Side, in_batches
from tfp_robust.studies.benchmark.stock import StockConvolution, StockDense
from tfp_robust.studies.benchmark.task_list import OURS, TASKS

BLACK_BOX = 0.1
PREDICTION_DRAWS, GRADIENT_DRAWS = 30, 20
ONE_STEP = 2 / 255
PASS = 256


@dataclass(frozen=True)
class Tasks:
    """A method for each race, on the models that `model` gives by their kinds."""

    settings: Settings
    model: Callable[[str], models.TrainedModel]
    audit: Callable[..., Any]  # `tfp_robust.audit`

    def race(self, name: str) -> Race | LongRace:
        """The race that `task_list.race_of` calls `name`."""
        return getattr(self, name.replace("-", "_"))()

    @cached_property
    def _ours(self) -> Predictor:
        return self.model("cnn").predictor()

    @cached_property
    def _theirs(self) -> peers.Logits:
        return peers.compiled(self.model("cnn").network)

    def _in_both_precisions(self, task: str) -> dict[str, Predictor]:
        return {task: self._ours, f"{task}-bfloat16": self._ours.for_search()}

    def _right(self, images: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """By the plain model, which so judges both sides."""
        return in_batches(lambda x, y: np.argmax(self._theirs(x), axis=1) == y, PASS)(images, labels)

    def _budget(
        self, ours: Mapping[str, Predictor], attack: Attack, epsilon: float, others: Iterable[Side], *, stop: bool
    ) -> Race:
        threat, run = Threat(epsilon=epsilon), attack.verdict if stop else attack

        def accuracy(images: np.ndarray, labels: np.ndarray, made: np.ndarray) -> float:
            threat.check(made, images)
            return 100 * float(self._right(made, labels).mean())

        def side(predictor: Predictor) -> Side:
            setup = "stops early" if stop else "every step"
            return Side(OURS, setup, in_batches(lambda images, labels: run(predictor, images, labels, threat), PASS))

        return Race({task: side(predictor) for task, predictor in ours.items()}, list(others), accuracy)

    def _minimal(self, ours: Mapping[str, Predictor], attack: MinimalAttack, others: Iterable[Side]) -> Race:
        def median(images: np.ndarray, labels: np.ndarray, made: np.ndarray) -> float:
            """Over the images that were right, with a failure as infinitely far."""
            found = np.where(self._right(made, labels), np.inf, distance(made, images, "l2"))
            right = self._right(images, labels)
            return float(np.median(found[right])) if right.any() else np.nan

        sides = {task: Side(OURS, "", partial(search, attack, predictor)) for task, predictor in ours.items()}
        return Race(sides, list(others), median)

    def pgd_verdict(self) -> Race:
        """PGD that leaves an image once it is broken."""
        attack = self.settings.method("pgd")
        others = peers.pgd(self._theirs, attack, HEADLINE)
        return self._budget({"pgd-verdict": self._ours}, attack, HEADLINE, others, stop=True)

    def pgd_fixed(self) -> Race:
        """PGD with every step on every image."""
        attack = self.settings.method("pgd")
        others = peers.pgd(self._theirs, attack, HEADLINE)
        return self._budget(self._in_both_precisions("pgd-fixed"), attack, HEADLINE, others, stop=False)

    def deepfool(self) -> Race:
        """DeepFool, by its median distance."""
        attack = self.settings.method("deepfool")
        return self._minimal({"deepfool": self._ours}, attack, peers.deepfool(self._theirs, attack))

    def cw(self) -> Race:
        """C&W, by its median distance."""
        attack = self.settings.method("cw")
        return self._minimal(self._in_both_precisions("cw"), attack, peers.carlini_wagner(self._theirs, attack))

    def square(self) -> Race:
        """The Square Attack, with early stopping."""
        attack = DirectSquare(**vars(self.settings.method("square")))
        others = peers.square(self._theirs, attack, BLACK_BOX)
        return self._budget({"square": self._ours}, attack, BLACK_BOX, others, stop=True)

    def spsa(self) -> Race:
        """SPSA, with early stopping."""
        attack: SPSA = self.settings.method("spsa")
        others = peers.spsa(self._theirs, attack, BLACK_BOX)
        return self._budget({"spsa": self._ours}, attack, BLACK_BOX, others, stop=True)

    def bnn_predict(self) -> Race:
        """The posterior predictive of a Bayesian head."""
        model = self.model("bnn-flipout")
        predictor, plain = model.predictor(draws=PREDICTION_DRAWS), peers.compiled(model.network)

        def calls(images: np.ndarray, labels: np.ndarray) -> np.ndarray:
            batch = tf.constant(images)
            return np.argmax(log_mean_probability(tf.stack([plain(batch) for _ in range(PREDICTION_DRAWS)])), axis=1)

        return Race(
            {"bnn-predict": Side(OURS, "", lambda images, labels: predictor.predict(images)["label"])},
            [Side("Keras", f"batch {size}", in_batches(calls, size)) for size in (64, PASS)],
            lambda images, labels, predicted: 100 * float(np.mean(predicted == labels)),
        )

    def bnn_gradient(self) -> Race:
        """A gradient over the draws of a Bayesian head."""
        model = self.model("bnn-flipout")
        predictor, judge = model.predictor(draws=GRADIENT_DRAWS), model.predictor(draws=PREDICTION_DRAWS)
        averaged = peers.for_foolbox(peers.compiled(model.network), GRADIENT_DRAWS)

        def foolbox(images: np.ndarray, labels: np.ndarray) -> np.ndarray:
            x, y = eagerpy.astensors(tf.constant(images), tf.constant(labels))
            return eagerpy.value_and_grad(lambda x: eagerpy.crossentropy(averaged(x), y).sum(), x)[1].numpy()

        def after_one_step(images: np.ndarray, labels: np.ndarray, gradient: np.ndarray) -> float:
            judge.reseed(1)
            made = np.clip(images + np.float32(ONE_STEP) * np.sign(gradient), 0, 1)
            return 100 * float(np.mean(judge.predict(made)["label"] == labels))

        ours = in_batches(lambda images, labels: ascent(predictor, CrossEntropy(), images, labels)[1], PASS)
        others = [Side("Foolbox", f"batch {size}", in_batches(foolbox, size)) for size in (64, PASS)]
        return Race({"bnn-gradient": Side(OURS, "", ours)}, others, after_one_step)

    def fbnn_train(self) -> Race:
        """All start from the same weights and go on from run to run, in the same training step."""
        cnn, recipe = self.model("cnn"), self.settings.training
        shape = {"size": cnn.network.size, "classes": len(cnn.classes), "architecture": cnn.network.architecture}

        def trainer(library: str, setup: str, layers: Any = None, scope: Callable[[], Any] = nullcontext) -> Side:
            network, steps = models.VGG("fbnn-flipout", layers=layers, **shape), count()  # type: ignore[arg-type]
            step, _ = make_step(network, recipe, None, examples=cnn.facts["train_images"], steps=200)

            def losses(images: np.ndarray, labels: np.ndarray) -> np.ndarray:
                with scope():
                    return np.full(len(labels), step(images, labels, [0, next(steps)])[0])

            return Side(library, setup, in_batches(losses, recipe.batch_size))

        ours = {"fbnn-train": trainer(OURS, ""), "fbnn-train-bfloat16": trainer(OURS, "", scope=precision.bfloat16)}
        stock = trainer("TFP", "stock layers", (StockConvolution, StockDense))
        return Race(ours, [stock], lambda images, labels, losses: float(losses.mean()))

    def _audit(self, task: str, version: str) -> LongRace:
        from tfp_robust.studies.benchmark.autoattack import against_audit  # PyTorch is an extra

        return against_audit(self.audit, self.model(TASKS[task].model), version)

    def audit_standard(self) -> LongRace:
        """A whole audit of the adversarially trained CNN."""
        return self._audit("audit-standard", "standard")

    def audit_rand(self) -> LongRace:
        """A whole audit of the BNN."""
        return self._audit("audit-rand", "rand")
