"""Hardening as two jobs: train and save the model; then audit it beside the original, and export it."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tfp_robust.adapters import foreign
from tfp_robust.adapters.opening import open_model
from tfp_robust.adapters.target import Adapted
from tfp_robust.core.accuracy import class_accuracies
from tfp_robust.core.arrays import Array, Lazy
from tfp_robust.core.plan import MAX_IMAGES
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.threat import Threat
from tfp_robust.data import Dataset, Split
from tfp_robust.errors import InputError
from tfp_robust.files import atomic, derive_seed, digest, digest_files, read_json, write_json
from tfp_robust.report.examined import pack, unpack
from tfp_robust.report.results import Report
from tfp_robust.report.stored import FORMAT
from tfp_robust.runner.jobs import Job, record_key
from tfp_robust.runner.own_model import as_in_training
from tfp_robust.runner.progress import Progress
from tfp_robust.runner.records import environment
from tfp_robust.runner.repeat import Repeat
from tfp_robust.studies.harden.attempts import Hardening
from tfp_robust.studies.harden.settings import HardenSettings
from tfp_robust.studies.harden.subjects import Subject, subject_of
from tfp_robust.studies.harden.validation import Validation, with_noise

RECIPE = 1
"""Raise it by hand when a change to the code changes what hardening gives."""

OF_THE_TRAINING = (
    *("against", "head", "epochs", "learning_rate", "attack_steps", "hardening"),
    *("architecture", "feed", "train_images", "seed"),
)
OF_THE_AUDIT = ("test_images", "draws", "steps", "queries")
"""The settings that decide each. Those of the audit may change without a new training."""

Audit = Callable[[dict[str, Predictor], Array, np.ndarray], Report]
"""From models by name, test images and their labels to an audit's results."""

Export = Callable[[Any, Predictor, Path, Array, np.ndarray], Path]
"""From a saved model, its predictor, a folder, and validation images with their labels to the SavedModel's path."""


def study(
    settings: HardenSettings, data: Dataset, progress: Progress, *, model: Any, audit: Audit, export: Export
) -> tuple[list[str], list[Job]]:
    """The records of `model` before and after, and the jobs that make them. With None, a new network is trained.

    The model is opened and probed here, so that a mistake shows before any training.
    """
    if isinstance(model, str | Path) and Path(model, "model.json").expanduser().exists():
        data = as_in_training([open_model(model)], data)
    subject = subject_of(model, settings, data)
    for named in settings.threats:
        Threat.parse(str(named)).check_fits(subject.network.image_shape)
    if min(settings.test_images or len(data.test.labels), len(data.test.labels)) > MAX_IMAGES:
        raise InputError(f"an audit attacks at most {MAX_IMAGES:,} images: lower --test-images")
    run = _Run(settings, data, subject, audit, export)
    run.check_destination()
    trained = run.path.exists() and run.log.exists()
    jobs = (
        []
        if trained and (not settings.to or settings.to.exists())
        else [Job("Hardening", subject.name, 0, run.train, ())]
    )
    if not trained or not all((settings.report_folder / record).exists() for record in run.records.values()):
        jobs.append(Job("Auditing", subject.name, 0, run.examine, ()))
    return list(run.records.values()), jobs


@dataclass(frozen=True)
class _Run:
    settings: HardenSettings
    data: Dataset
    subject: Subject
    audit: Audit
    export: Export

    @property
    def name(self) -> str:
        """It holds a hash of all that decides the weights."""
        deciding = [getattr(self.settings, key) for key in OF_THE_TRAINING]
        key = digest(RECIPE, self.data.fingerprint, self.subject.fingerprint, deciding)
        return f"{self.subject.name}-hardened-{key}"

    @property
    def path(self) -> Path:
        return self.settings.models_folder / f"{self.name}{self.subject.suffix}"

    @property
    def log(self) -> Path:
        return self.settings.models_folder / "logs" / f"{self.name}.json"

    @property
    def audit_key(self) -> str:
        return record_key(self.name, [getattr(self.settings, key) for key in OF_THE_AUDIT])

    @property
    def records(self) -> dict[str, str]:
        names = ["after"] if self.subject.before is None else ["before", "after"]
        return {name: f"records/{name}-{self.audit_key}.json" for name in names}

    def check_destination(self) -> None:
        """Nothing is ever replaced, least of all the user's own model."""
        to, suffix = self.settings.to, self.subject.suffix
        own = self.settings.models_folder, self.settings.report_folder
        if to and any(folder.resolve().is_relative_to(to.resolve()) for folder in own):
            raise InputError(f"this run keeps its own files in {to}: give --to another path")
        if to and to.exists() and not (self.path.exists() and digest_files(to) == digest_files(self.path)):
            raise InputError(f"{to} exists already: remove it, or give --to another path")
        if to and not (folder := next(parent for parent in to.absolute().parents if parent.exists())).is_dir():
            raise InputError(f"{folder} is a file: give --to a path in a folder")
        if to and suffix and to.suffix != suffix:
            raise InputError(f"the hardened model is a {suffix} file like the original: end --to with {suffix}")
        if to and not suffix and to.suffix.lower() in foreign.SUFFIXES:
            raise InputError(f"this hardened model is a folder in our own format: leave {to.suffix} out of --to")

    def train(self, repeat: Repeat) -> None:
        settings, checkpoints = self.settings, self.settings.models_folder / "checkpoints" / self.name
        if not (self.path.exists() and self.log.exists()):
            train = self._as_taken(self.data.train.sample(settings.train_images, repeat.training_seed))
            validation = Validation(self.data.validation, self.subject.read, settings, repeat.seed("validation"))
            seed = repeat.seed("harden")
            log = Hardening(self.subject, train, validation, settings, seed, checkpoints, repeat.progress).run()
            log |= {"train_images": len(train.labels), "validation_images": validation.attacked, "seed": seed}
            write_json(self.log, {"format": FORMAT, **log})
            about = {"dataset": self.data.name, "data_fingerprint": self.data.fingerprint, "sigma": settings.sigma}
            if not self.path.exists():
                self.subject.save(
                    self.path, log | about | {"against": settings.against, "hardening": settings.hardening}
                )
        shutil.rmtree(checkpoints, ignore_errors=True)
        if settings.to and not settings.to.exists():
            with atomic(settings.to) as scratch:
                (shutil.copytree if self.path.is_dir() else shutil.copyfile)(self.path, scratch)

    def _as_taken(self, split: Split) -> Split:
        """At the model's size and in its colours, in 8 bits as the loop reads them."""
        images = self.subject.read(split)
        return replace(split, pixels=Lazy(lambda rows: np.rint(255 * images[rows]).astype(np.uint8), len(images)))

    def examine(self, repeat: Repeat) -> None:
        """What is audited and exported is the saved model, opened again."""
        settings, read, saved = self.settings, self.subject.read, self.subject.reopen(self.path)
        given = {"before": self.subject.before, "after": saved}
        adapted = {name: self._adapted(given[name]) for name in self.records}
        predictors = {name: found.predictor.with_draws(settings.draws) for name, found in adapted.items()}
        with repeat.progress.paused():
            audit = self.audit(predictors, read(repeat.attacked), repeat.attacked.labels)
        for record in audit.records:  # that audit knew the labels only as numbers
            for key in {"classes", "shown_classes"} & set(record):
                record[key] = [*self.data.classes, *record[key][len(self.data.classes) :]]
        folder = f"audits/{self.audit_key}"
        audit.write(settings.report_folder / folder)

        made: dict[str, Any] = {
            "training": read_json(self.log, version=FORMAT),
            "saved": self.path.relative_to(settings.out),
        }
        made["own_test"] = self.data.own_test
        if all(check["status"] != "fail" for check in audit.records[-1]["checks"]):
            held, exports = repeat.validation.sample(read.most, 0), settings.models_folder / "export" / self.name
            served = self.export(saved, predictors["after"], exports, read(held), held.labels)
            made["export"] = served.relative_to(settings.out)
        for (name, file), record in zip(self.records.items(), audit.records, strict=True):
            kept = {key: record[key] for key in ("model", "method", "draws", "gradient_draws", "checks")}
            labels = np.array(record["images"]["label"])
            by_class = {named.condition for named in settings.threats}
            rows = [
                row | self._by_class(unpack(row["correct"], row["n"]), labels) if row["condition"] in by_class else row
                for row in record["rows"]
            ]
            rows += self._whole_test_set(predictors[name])
            about = {"format": FORMAT, "repeat": 0, "catalogued": False, "environment": environment(), "audit": folder}
            more = {"rows": rows, "audited": adapted[name].audited, **(made if name == "after" else {})}
            write_json(settings.report_folder / file, about | kept | more)

    def _adapted(self, model: Any) -> Adapted:
        """The feeding was checked before training. A robust model may well do better on more contrast than it gets."""
        pool = self.data.validation.sample(None, derive_seed(self.settings.seed, "validation images"))
        found = self.subject.read.adapt(open_model(model), replace(self.subject.feed, trust_feeding=True), pool)
        return replace(found, audited={key: text.partition("; the user")[0] for key, text in found.audited.items()})

    def _whole_test_set(self, model: Predictor) -> list[dict[str, Any]]:
        test, sigma = self.data.test, self.settings.sigma
        images, seed = self.subject.read(test), derive_seed(self.settings.seed, "test")
        model.reseed(seed)
        rows = []
        for condition, shown in {
            "clean-test": images,
            **({"noise-test": with_noise(images, sigma, seed)} if sigma else {}),
        }.items():
            correct = model.predict(shown, "label")["label"] == test.labels
            counts = {"n": len(correct), "correct": pack(correct), "accuracy": 100 * float(correct.mean())}
            rows.append({"condition": condition, **counts, **self._by_class(correct, test.labels)})
        return rows

    def _by_class(self, correct: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
        """On unbalanced data, a model that has given up a rare class still has a high accuracy."""
        each = class_accuracies(correct, labels)
        weakest = {"weakest_class": self.data.classes[int(each.idxmin())], "weakest": float(each.min())}
        return {"balanced": float(each.mean()), **weakest}
