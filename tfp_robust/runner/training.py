"""The models of one repeat. Each is a folder whose name holds a hash of all that decides it."""

from collections.abc import Callable
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import pandas as pd

from tfp_robust import catalog, models
from tfp_robust.core.predictor import Predictor
from tfp_robust.data import Dataset, Split
from tfp_robust.files import check_format, derive_seed, digest, locked, read_arrays, write_arrays
from tfp_robust.models.network import Network
from tfp_robust.runner.progress import Progress
from tfp_robust.runner.settings import Settings

ARRAYS_FORMAT = 1
VALIDATION_IMAGES, VALIDATION_FRAMES = 5000, 200
RECIPES = {"train": 1, "perturb": 1, "attack": 1, "score": 1}
"""Raise a number by hand when a change to the code changes what that kind of job gives."""

_ACROSS_MEMBERS = {"nll": "mean", "kl": "mean", "wall_seconds": "sum", "cpu_seconds": "sum"}


class Trainer:
    """One repeat's seeds, stored files and trained models."""

    def __init__(self, settings: Settings, data: Dataset, index: int, progress: Progress) -> None:
        self.settings, self.data, self.index, self.progress = settings, data, index, progress
        self.folder, self._frames = settings.models_folder, data.train.labels.ndim > 1
        self._models: dict[str, models.TrainedModel] = {}
        self._predictors: dict[str, Predictor] = {}

    @cached_property
    def scored(self) -> Split:
        return self.data.test.sample(self.settings.clean_images, derive_seed(self.settings.seed, "test images"))

    @cached_property
    def attacked(self) -> Split:
        return self.data.test.sample(self.settings.test_images, self.seed("attacked images"))

    @cached_property
    def validation(self) -> Split:
        return self.data.validation.sample(
            VALIDATION_FRAMES if self._frames else VALIDATION_IMAGES,
            derive_seed(self.settings.seed, "validation images"),
        )

    @property
    def training_seed(self) -> int:
        """Picks the training images, which are the same in every repeat."""
        return derive_seed(self.settings.seed, "training images")

    def seed(self, *purpose: object) -> int:
        return derive_seed(self.settings.seed, self.index, *purpose)

    def key(self, job: str, *inputs: object) -> str:
        return digest(job, RECIPES[job], self.data.fingerprint, self.settings.seed, self.index, *inputs)

    def once(self, path: Path, make: Callable[[Path], object]) -> None:
        """Make `path` unless it is there. A worker that was given up for dead may still be at it, hence the lock."""
        if not path.exists():
            with locked(self.folder / ".locks" / path.name):
                if not path.exists():
                    make(path)

    def stored(self, path: str, make: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        self.once(self.folder / path, lambda path: write_arrays(path, {"format": ARRAYS_FORMAT, **make()}))
        arrays = read_arrays(self.folder / path, lazy="images")
        check_format(self.folder / path, arrays["format"].item(), ARRAYS_FORMAT)
        return arrays

    def model_folder(self, kind: str) -> Path:
        s, model = self.settings, catalog.NETWORKS[kind]
        extras = [asdict(s.adversarial)] * model.adversarial + [s.members] * model.ensemble
        key = self.key("train", kind, asdict(s.architecture), asdict(s.training), s.train_images, *extras)
        return self.folder / f"{kind}-r{self.index}-{key}"

    def model(self, kind: str) -> models.TrainedModel:
        """The model as reloaded from disk, trained first if it is not there."""
        if kind not in self._models:
            self._models[kind] = self._ensemble(kind) if catalog.NETWORKS[kind].ensemble else self._single(kind)
        return self._models[kind]

    def _single(self, kind: str, member: int = 0) -> models.TrainedModel:
        """One network. A `member` above zero is a further one of its kind, for an ensemble."""
        folder = self.model_folder(kind)
        folder = self.folder / "members" / f"{member}-{folder.name}" if member else folder
        checkpoint = self.folder / "checkpoints" / f"{folder.name}.npz"
        self.once(folder, lambda folder: self._save(folder, *self._train(kind, member, checkpoint)))
        checkpoint.unlink(missing_ok=True)
        return models.load(folder)

    def _train(self, kind: str, member: int, checkpoint: Path) -> tuple[Network, dict[str, Any]]:
        s, classes = self.settings, len(self.data.classes)
        seed = self.seed("train", kind, member) if member else self.seed("train", kind)
        examples = self.data.train.sample(s.train_images, self.training_seed)
        size = cast(tuple[int, int], examples.labels.shape[1:]) if self._frames else s.image_size
        network = models.build(kind, size=size, classes=classes, architecture=s.architecture, seed=seed)
        if base := catalog.NETWORKS[kind].weights_of:
            network.set_weights(self.model(base).network.get_weights())
            return network, self.model(base).facts
        facts = {"train_images": len(examples.labels), "seed": seed, "training": s.training}
        if adversarial := s.adversarial if catalog.NETWORKS[kind].adversarial else None:
            network.set_weights(self._single(kind.removesuffix(catalog.ADVERSARIAL), member).network.get_weights())
            facts["adversarial"] = adversarial
        with self.progress.job(f"  {kind}") as update:
            facts["history"] = models.train(
                network,
                examples,
                s.training,
                seed=seed,
                adversarial=adversarial,
                checkpoint=checkpoint,
                progress=update,
            )
        return network, facts

    def _ensemble(self, kind: str) -> models.TrainedModel:
        """The control CNN and others like it. The baseline CNN stays out, since transferred attacks are made on it."""

        def join(folder: Path) -> None:
            control = catalog.CONTROL + catalog.ADVERSARIAL * catalog.NETWORKS[kind].adversarial
            members = [self._single(control, member) for member in range(self.settings.members)]
            epochs = zip(*(member.facts["history"] for member in members), strict=True)
            history = [pd.DataFrame(epoch).agg(_ACROSS_MEMBERS).to_dict() for epoch in epochs]
            network = models.Ensemble(kind, [member.network for member in members])
            self._save(folder, network, members[0].facts | {"history": history})

        self.once(self.model_folder(kind), join)
        return models.load(self.model_folder(kind))

    def _save(self, folder: Path, network: Network, facts: dict[str, Any]) -> None:
        data, validation = self.data, self.validation
        about = {
            "dataset": data.name,
            "data_fingerprint": data.fingerprint,
            "validation_images": len(validation.labels),
        }
        models.TrainedModel.calibrated(network, data.classes, validation, **about | facts).save(folder)

    def predictor(self, kind: str) -> Predictor:
        if kind not in self._predictors:
            self._predictors[kind] = self.model(kind).predictor(draws=self.settings.draws)
        return self._predictors[kind]
