"""The six models of the comparison, each as ours and as a PyTorch copy, with its images and its budgets."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import torch

from tfp_robust import data, models
from tfp_robust.core.plan import Plan
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.threat import Threat
from tfp_robust.defenses import ResizePad
from tfp_robust.imaging.resampling import placed
from tfp_robust.studies.benchmark.pytorch import Sampled, TorchVGG, check_copy

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "saved_models/examples"
SAMPLE_SEED = 16

# At these budgets, accuracy is neither about zero nor about the clean one.
SMALL = (Threat(epsilon=2 / 255), Threat(epsilon=0.25, norm="l2"))
LARGE = (Threat(epsilon=8 / 255), Threat(epsilon=1.0, norm="l2"))


@dataclass(frozen=True)
class Subject:
    """One model, and what it is attacked on."""

    name: str
    model: Any  # as `tfp_robust.audit` takes it
    deployed: Predictor  # with the draws that an audit judges it by
    copy: Sampled
    images: np.ndarray
    labels: np.ndarray
    threats: tuple[Threat, ...]  # one in L-infinity, and one in L2
    fingerprint: str  # of its weights

    def __post_init__(self) -> None:
        check_copy(self.copy, self.deployed, self.images[:4])

    @property
    def random(self) -> bool:
        """Whether two predictions differ."""
        return self.deployed.varies(self.images)


class TorchEnsemble(Sampled):
    """Each of the `members` gives its draws."""

    def __init__(self, members: list[Sampled]) -> None:
        super().__init__()
        self.members = members

    def sample(self, images: torch.Tensor) -> torch.Tensor:
        return torch.cat([member.sample(images) for member in self.members])


class TorchResizePad(Sampled):
    """A deterministic `model` for square images of that `side`, behind `draws` draws of `ResizePad`."""

    def __init__(self, model: Sampled, side: int, draws: int) -> None:
        super().__init__()
        self.model, self.side, self.draws, self.shortest = model, side, draws, ResizePad().shortest(side)
        starts = tf.range(side, dtype=tf.float32)
        matrices = [placed(side, tf.fill([side], float(length)), starts) for length in range(self.shortest, side)]
        self.matrices = torch.tensor(np.stack(matrices))  # by length and start

    def sample(self, images: torch.Tensor) -> torch.Tensor:
        return torch.cat([self.model.sample(self._changed(images)) for _ in range(self.draws)])

    def _changed(self, images: torch.Tensor) -> torch.Tensor:
        lengths = torch.randint(self.shortest, self.side, [len(images)])
        starts = (torch.rand(2, len(images)) * (self.side - lengths + 1)).long()
        down, across = self.matrices[lengths - self.shortest, starts][:, :, None]
        return down @ images @ across.mT


def _one_draw(bnn: models.TrainedModel) -> models.VGG:
    """A plain CNN with one fixed draw of the weights of a model with a Bayesian head."""
    network: Any = bnn.network
    drawn = models.VGG("cnn", size=network.size, classes=network.classes, architecture=network.architecture)
    for plain, source in zip([*drawn.convolutions, *drawn.norms], [*network.convolutions, *network.norms], strict=True):
        plain.set_weights(source.get_weights())
    for index, (plain, source) in enumerate(zip(drawn.head, network.head, strict=True)):
        plain.set_weights(source.sampler()(tf.constant([0, index])))
    return drawn


def _two_class_cnn(planes: data.Dataset, folder: Path) -> models.TrainedModel:
    """It is trained once, and then kept in `folder`."""
    if not folder.exists():
        network = models.VGG("cnn", size=20, classes=2, architecture=models.Architecture())
        augmentation = models.Augmentation(mirror=True, light=0.2)
        models.train(
            network, planes.train, models.Training(epochs=3, batch_size=128, augmentation=augmentation), seed=0
        )
        models.TrainedModel.calibrated(network, planes.classes, planes.validation).save(folder)
    return models.load(folder)


def subjects(gtsrb: Path, planesnet: Path, count: int, folder: Path) -> Iterator[Subject]:
    """Each model on `count` seeded test images. What is trained is kept in `folder`."""

    def sample(dataset: data.Dataset) -> tuple[np.ndarray, np.ndarray]:
        shown = dataset.test.sample(count, SAMPLE_SEED)
        return data.to_unit(shown.images), shown.labels.astype(np.int64)

    def plain(name: str, model: Any, shown: tuple[np.ndarray, np.ndarray], threats: tuple[Threat, ...]) -> Subject:
        deployed, copy = model.predictor(draws=Plan.draws), TorchVGG(model.network, Plan.draws)
        return Subject(name, model, deployed, copy, *shown, threats, model.fingerprint)

    signs = data.load("gtsrb", gtsrb, size=32)
    shown = sample(signs)
    cnn, robust, bnn = (models.load(EXAMPLES / f"gtsrb-{kind}") for kind in ("cnn", "cnn-adv", "bnn-flipout"))
    yield plain("cnn", cnn, shown, SMALL)
    yield plain("cnn-adv", robust, shown, LARGE)
    yield plain("bnn-flipout", bnn, shown, SMALL)

    members: list[Any] = [cnn.network, _one_draw(bnn)]
    validation = signs.validation.sample(200, 0)  # for the saved alarm, which an audit does not use
    pair = models.TrainedModel.calibrated(models.Ensemble("ensemble", members), cnn.classes, validation)
    copies = TorchEnsemble([TorchVGG(member) for member in members])
    yield Subject("ensemble", pair, pair.predictor(), copies, *shown, SMALL, pair.fingerprint)

    defense, behind = ResizePad(), TorchResizePad(TorchVGG(members[0]), 32, Plan.draws)
    deployed = defense(cnn.predictor(), draws=Plan.draws)
    yield Subject("cnn+resize-pad", defense.wrap(cnn), deployed, behind, *shown, SMALL, cnn.fingerprint)

    planes = data.load("planesnet", planesnet, size=20)
    yield plain("two-class", _two_class_cnn(planes, folder / "two-class"), sample(planes), SMALL)
