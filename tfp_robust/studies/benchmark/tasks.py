"""What each task of `task_list.TASKS` races."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import eagerpy
import numpy as np
import tensorflow as tf

from tfp_robust import models
from tfp_robust.attacks import SPSA, Attack, DirectSquare, MinimalAttack, Threat
from tfp_robust.attacks.losses import CrossEntropy
from tfp_robust.attacks.queries import ascent
from tfp_robust.catalog import HEADLINE
from tfp_robust.core.predictor import Predictor, log_mean_probability
from tfp_robust.core.threat import distance
from tfp_robust.evaluation import search
from tfp_robust.models.training import make_step
from tfp_robust.runner.settings import Settings
from tfp_robust.studies.benchmark import peers
from tfp_robust.studies.benchmark.race import Race, Run, Side, in_batches
from tfp_robust.studies.benchmark.stock import StockConvolution, StockDense
from tfp_robust.studies.benchmark.task_list import OURS

BLACK_BOX = 0.1
PREDICTION_DRAWS, GRADIENT_DRAWS = 30, 20
ONE_STEP = 2 / 255
PASS = 256


@dataclass(frozen=True)
class Tasks:
    settings: Settings
    model: Callable[[str], models.TrainedModel]

    def race(self, task: str) -> Race:
        return getattr(self, task.replace("-", "_"))()

    @cached_property
    def _ours(self) -> Predictor:
        return self.model("cnn").predictor()

    @cached_property
    def _theirs(self) -> peers.Logits:
        return peers.compiled(self.model("cnn").network)

    def _right(self, images: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """By the plain model, which so judges both sides."""
        return in_batches(lambda x, y: np.argmax(self._theirs(x), axis=1) == y, PASS)(images, labels)

    def _budget(self, attack: Attack, epsilon: float, others: Iterable[Side], *, stop: bool) -> Race:
        threat, run = Threat(epsilon=epsilon), attack.verdict if stop else attack

        def accuracy(images: np.ndarray, labels: np.ndarray, made: np.ndarray) -> float:
            threat.check(made, images)
            return 100 * float(self._right(made, labels).mean())

        ours = in_batches(lambda images, labels: run(self._ours, images, labels, threat), PASS)
        return Race(Side(OURS, "stops early" if stop else "every step", ours), list(others), accuracy)

    def _minimal(self, attack: MinimalAttack, others: Iterable[Side]) -> Race:
        def median(images: np.ndarray, labels: np.ndarray, made: np.ndarray) -> float:
            """Over the images that were right, with a failure as infinitely far."""
            found = np.where(self._right(made, labels), np.inf, distance(made, images, "l2"))
            right = self._right(images, labels)
            return float(np.median(found[right])) if right.any() else np.nan

        return Race(Side(OURS, "", lambda x, y: search(attack, self._ours, x, y)), list(others), median)

    def pgd_verdict(self, *, stop: bool = True) -> Race:
        attack = self.settings.method("pgd")
        return self._budget(attack, HEADLINE, peers.pgd(self._theirs, attack, HEADLINE), stop=stop)

    def pgd_fixed(self) -> Race:
        return self.pgd_verdict(stop=False)

    def deepfool(self) -> Race:
        attack = self.settings.method("deepfool")
        return self._minimal(attack, peers.deepfool(self._theirs, attack))

    def cw(self) -> Race:
        attack = self.settings.method("cw")
        return self._minimal(attack, peers.carlini_wagner(self._theirs, attack))

    def square(self) -> Race:
        attack = DirectSquare(**vars(self.settings.method("square")))
        return self._budget(attack, BLACK_BOX, peers.square(self._theirs, attack, BLACK_BOX), stop=True)

    def spsa(self) -> Race:
        attack: SPSA = self.settings.method("spsa")
        return self._budget(attack, BLACK_BOX, peers.spsa(self._theirs, attack, BLACK_BOX), stop=True)

    def bnn_predict(self) -> Race:
        model = self.model("bnn-flipout")
        predictor, plain = model.predictor(draws=PREDICTION_DRAWS), peers.compiled(model.network)

        def calls(images: np.ndarray, labels: np.ndarray) -> np.ndarray:
            batch = tf.constant(images)
            return np.argmax(log_mean_probability(tf.stack([plain(batch) for _ in range(PREDICTION_DRAWS)])), axis=1)

        return Race(
            Side(OURS, "", lambda images, labels: predictor.predict(images)["label"]),
            [Side("Keras", f"batch {size}", in_batches(calls, size)) for size in (64, PASS)],
            lambda images, labels, predicted: 100 * float(np.mean(predicted == labels)),
        )

    def bnn_gradient(self) -> Race:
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
        return Race(Side(OURS, "", ours), others, after_one_step)

    def fbnn_train(self) -> Race:
        """Both start from the same weights and go on from run to run, in the same training step."""
        cnn, recipe = self.model("cnn"), self.settings.training
        shape = {"size": cnn.network.size, "classes": len(cnn.classes), "architecture": cnn.network.architecture}

        def trainer(layers: tuple[type, type] | None) -> Run:
            network, steps = models.VGG("fbnn-flipout", layers=layers, **shape), count()  # type: ignore[arg-type]
            step, _ = make_step(network, recipe, None, examples=cnn.facts["train_images"], steps=200)
            return in_batches(lambda x, y: np.full(len(y), step(x, y, [0, next(steps)])[0]), recipe.batch_size)

        stock = Side("TFP", "stock layers", trainer((StockConvolution, StockDense)))
        return Race(Side(OURS, "", trainer(None)), [stock], lambda images, labels, losses: float(losses.mean()))
