"""The models of one repeat. Each is a folder whose name holds a hash of all that decides it."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast

from tfp_robust import catalog, models
from tfp_robust.core import precision
from tfp_robust.core.predictor import Predictor
from tfp_robust.data import Dataset, Split
from tfp_robust.errors import InputError, blamed_on
from tfp_robust.files import check_format, derive_seed, digest, locked, read_arrays, write_arrays
from tfp_robust.models.building import posterior_of
from tfp_robust.models.network import Trainable
from tfp_robust.models.training import make_step
from tfp_robust.posteriors import Problem
from tfp_robust.posteriors.convergence import evidence
from tfp_robust.runner.progress import Progress
from tfp_robust.runner.settings import Settings

ARRAYS_FORMAT = 1
VALIDATION_IMAGES, VALIDATION_FRAMES = 5000, 200
RECIPES = {"train": 1, "perturb": 1, "attack": 1, "score": 1}
"""Raise a number by hand when a change to the code changes what that kind of job gives."""


class Trainer:
    """One repeat's seeds, stored files and trained models."""

    def __init__(self, settings: Settings, data: Dataset, index: int, progress: Progress) -> None:
        self.settings, self.data, self.index, self.progress = settings, data, index, progress
        self.folder, self._frames = settings.models_folder, data.train.labels.ndim > 1
        self._models: dict[str, models.TrainedModel] = {}
        self._predictors: dict[str, Predictor] = {}

    @cached_property
    def scored(self) -> Split:
        """The test images that are scored clean and perturbed. They are the same in every repeat."""
        return self.data.test.sample(self.settings.clean_images, derive_seed(self.settings.seed, "test images"))

    @cached_property
    def attacked(self) -> Split:
        """The test images that this repeat attacks."""
        return self.data.test.sample(self.settings.test_images, self.seed("attacked images"))

    @cached_property
    def validation(self) -> Split:
        """The images that set each model's alarm."""
        return self.data.validation.sample(
            VALIDATION_FRAMES if self._frames else VALIDATION_IMAGES,
            derive_seed(self.settings.seed, "validation images"),
        )

    @property
    def training_seed(self) -> int:
        """Picks the training images, which are the same in every repeat."""
        return derive_seed(self.settings.seed, "training images")

    def seed(self, *purpose: object) -> int:
        """This repeat's seed for one purpose."""
        return derive_seed(self.settings.seed, self.index, *purpose)

    def key(self, job: str, *inputs: object) -> str:
        """A hash of the `inputs` of a kind of job in `RECIPES`, with the data, the seed and the repeat."""
        return digest(job, RECIPES[job], self.data.fingerprint, self.settings.seed, self.index, *inputs)

    def once(self, path: Path, make: Callable[[Path], object]) -> None:
        """Make `path` unless it is there. A worker that was given up for dead may still be at it, hence the lock."""
        if not path.exists():
            with locked(self.folder / ".locks" / path.name):
                if not path.exists():
                    make(path)

    def stored(self, path: str, make: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """The arrays in the file `path`, which are those of `make` if it was not there."""
        file = (self.folder / path).with_stem(catalog.file_name(Path(path).stem))
        self.once(file, lambda file: write_arrays(file, {"format": ARRAYS_FORMAT, **make()}))
        arrays = read_arrays(file, lazy="images")
        check_format(file, arrays["format"].item(), ARRAYS_FORMAT)
        return arrays

    def model_folder(self, kind: str) -> Path:
        """Where the model `kind` is, or will be once it is trained."""
        s, further = self.settings, posterior_of(kind).decided_by(self._settings_of(kind))
        if catalog.is_own(kind):
            further.append(catalog.code_key(kind))
        if s.bfloat16:
            further.append("bfloat16")
        architecture, training, images = s.recipe(kind)
        key = self.key("train", kind, asdict(architecture), asdict(training), images, *further)
        return self.folder / f"{catalog.file_name(kind)}-r{self.index}-{key}"

    def _settings_of(self, kind: str) -> dict[str, Any]:
        return {name: getattr(self.settings, name) for name in catalog.model(kind).settings}

    def build(self, kind: str, seed: int = 0) -> Trainable:
        """The architecture of the model `kind` for this study's data, untrained."""
        s = self.settings
        size = cast(tuple[int, int], self.data.train.labels.shape[1:]) if self._frames else s.image_size
        return models.build(kind, size=size, classes=len(self.data.classes), architecture=s.recipe(kind)[0], seed=seed)

    def check(self, kind: str) -> None:
        """Refuse a user's architecture that cannot be trained, before any other model is."""
        network, other = self.build(kind), self.build(kind)
        if {id(weight) for weight in network.trainable_weights} & {id(weight) for weight in other.trainable_weights}:
            raise InputError(f"{kind} returns the same layers each time: make them inside the function")
        with blamed_on(f"{kind} cannot be trained"):
            make_step(network, self.settings.training, self._settings_of(kind).get("adversarial"), examples=1, steps=1)

    def model(self, kind: str) -> models.TrainedModel:
        """The model as reloaded from disk, trained first if it is not there."""
        if kind not in self._models:
            self._models[kind] = self._member(kind, 0)
            if (found := self._models[kind].facts.get("convergence")) and not found["converged"]:
                self.progress.say(f"{kind} has not converged, so it is no sample of its posterior: {evidence(found)}")
        return self._models[kind]

    def _member(self, kind: str, member: int) -> models.TrainedModel:
        """A `member` above zero is a further training of its kind, which another model starts from."""
        folder = self.model_folder(kind)
        folder = self.folder / "members" / f"{member}-{folder.name}" if member else folder
        checkpoint = self.folder / "checkpoints" / f"{folder.name}.npz"
        self.once(folder, lambda folder: self._fit(kind, member, checkpoint).save(folder))
        checkpoint.unlink(missing_ok=True)
        return models.load(folder, architecture=kind if catalog.is_own(kind) else None)

    def _fit(self, kind: str, member: int, checkpoint: Path) -> models.TrainedModel:
        posterior, settings, data = posterior_of(kind), self._settings_of(kind), self.data
        _, training, images = self.settings.recipe(kind)
        starts = [self._member(*start) for start in posterior.starts(settings, member)]
        with self.progress.job(f"  {kind}") as update:
            problem = Problem(
                build=partial(self.build, kind),
                starts=starts,
                data=data.train.sample(images, self.training_seed),
                validation=self.validation,
                training=training,
                settings=settings,
                seed=self.seed("train", kind, member) if member else self.seed("train", kind),
                checkpoint=checkpoint,
                progress=update,
            )
            with precision.bfloat16() if self.settings.bfloat16 and not posterior.needs_float32 else nullcontext():
                network, facts = posterior.fit(problem)
        about = {"dataset": data.name, "data_fingerprint": data.fingerprint}
        facts = about | {"validation_images": len(self.validation.labels)} | facts
        return models.TrainedModel.calibrated(network, data.classes, self.validation, **facts)

    def predictor(self, kind: str) -> Predictor:
        """That of the trained model, with the study's draws."""
        if kind not in self._predictors:
            self._predictors[kind] = self.model(kind).predictor(draws=self.settings.draws)
        return self._predictors[kind]
