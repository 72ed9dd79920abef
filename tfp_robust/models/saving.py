"""A trained model as a folder: `model.json` says how to build it and `weights.npz` fills it in.

Keras cannot load its own files when they hold TFP layers. These two hold no code and no pickle.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tfp_robust.catalog import NETWORKS, SEGMENTERS
from tfp_robust.core.options import Count, NonNegative, options
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.recipe import MAX_IMAGE_SIZE, MAX_MEMBERS, Architecture
from tfp_robust.data import Split, to_unit
from tfp_robust.errors import InputError
from tfp_robust.files import atomic, digest_arrays, read_arrays, read_json, write_arrays, write_json
from tfp_robust.models.ensemble import Ensemble
from tfp_robust.models.network import Network, build

FORMAT = 1
DRAWS = 30
FALSE_ALARMS = 0.05


@options
class Alarm:
    """Rings where the entropy of the mean of `draws` draws is above `threshold`."""

    draws: Count
    threshold: NonNegative

    @classmethod
    def on(cls, entropies: np.ndarray, *, draws: int) -> "Alarm":
        """The one that rings on 5 % of the clean images that gave these `entropies`."""
        return cls(draws=draws, threshold=float(np.quantile(entropies, 1 - FALSE_ALARMS)))


@dataclass(frozen=True)
class TrainedModel:
    network: Network
    classes: tuple[str, ...]
    alarm: Alarm
    facts: dict[str, Any]  # how it was trained and how it did on validation data

    @classmethod
    def calibrated(cls, network: Network, classes: tuple[str, ...], validation: Split, **facts: Any) -> "TrainedModel":
        outputs = network.predictor(draws=DRAWS).predict(to_unit(validation.pixels), "label", "entropy")
        known = validation.labels >= 0
        alarm = Alarm.on(outputs["entropy"][known], draws=DRAWS)
        accuracy = 100 * float(np.mean((outputs["label"] == validation.labels)[known]))
        return cls(network, classes, alarm, facts | {"validation_accuracy": accuracy})

    def predictor(self, *, draws: int | None = None, seed: int = 0) -> Predictor:
        return self.network.predictor(draws=draws or self.alarm.draws, seed=seed)

    def weights(self) -> dict[str, np.ndarray]:
        return {name: variable.numpy() for name, variable in sorted(self.network.named_weights().items())}

    def save(self, folder: Path | str) -> None:
        description = {
            "format": FORMAT,
            "model": self.network.kind,
            "image_size": self.network.size,
            "classes": self.classes,
            "architecture": self.network.architecture,
            "alarm": self.alarm,
            "facts": self.facts,
        }
        if isinstance(self.network, Ensemble):
            description["members"] = len(self.network.members)
        with atomic(Path(folder)) as scratch:
            write_arrays(scratch / "weights.npz", self.weights())
            write_json(scratch / "model.json", description)

    @cached_property
    def fingerprint(self) -> str:
        return digest_arrays(*self.weights().values())


def load(folder: Path | str) -> TrainedModel:
    path = Path(folder) / "model.json"
    if not path.is_file():
        inside = sorted(found.parent for found in Path(folder).glob("[!.]*/model.json"))
        raise InputError(f"{folder} has no model.json" + (f": name one model, such as {inside[0]}" if inside else ""))
    description = read_json(path, version=FORMAT)
    try:
        kind, size, classes = description["model"], description["image_size"], tuple(description["classes"])
        size = tuple(size) if kind in SEGMENTERS else size
        if kind not in NETWORKS or not 1 <= np.min(size) <= np.max(size) <= MAX_IMAGE_SIZE:
            raise ValueError(f"no model {kind!r} for images of size {size!r}")
        architecture = Architecture(**description["architecture"])
        count = min(description["members"], MAX_MEMBERS) if NETWORKS[kind].ensemble else 1
        members = [build(kind, size=size, classes=len(classes), architecture=architecture) for _ in range(count)]
        network = Ensemble(kind, members) if NETWORKS[kind].ensemble else members[0]
        model = TrainedModel(network, classes, Alarm(**description["alarm"]), description["facts"])
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} does not describe a model: {error!r}") from None
    weights, variables = read_arrays(path.with_name("weights.npz")), network.named_weights()
    if {name: array.shape for name, array in weights.items()} != {
        name: tuple(v.shape) for name, v in variables.items()
    }:
        raise InputError(f"{path.with_name('weights.npz')} does not fit the model that {path.name} describes")
    for name, variable in variables.items():
        variable.assign(weights[name])
    return model
