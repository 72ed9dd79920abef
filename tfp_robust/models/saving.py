"""A trained model as a folder: `model.json` says how to build it and `weights.npz` fills it in.

Keras cannot load its own files when they hold TFP layers. These two hold no code and no pickle.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from tfp_robust import catalog
from tfp_robust.core.alarm import threshold
from tfp_robust.core.options import Count, NonNegative, options
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.recipe import MAX_IMAGE_SIZE, Architecture
from tfp_robust.data import Split, to_unit
from tfp_robust.errors import InputError
from tfp_robust.files import atomic, digest_arrays, read_arrays, read_json, write_arrays, write_json
from tfp_robust.models.building import build, posterior_of
from tfp_robust.models.network import Network
from tfp_robust.models.own import OwnNetwork

FORMAT = 1
DRAWS = 30


@options
class Alarm:
    """Rings where the entropy of the mean of `draws` draws is above `threshold`."""

    draws: Count
    threshold: NonNegative

    @classmethod
    def on(cls, entropies: np.ndarray, *, draws: int) -> "Alarm":
        """The one that rings on 5 % of the clean images that gave these `entropies`."""
        return cls(draws=draws, threshold=threshold(entropies))


@dataclass(frozen=True)
class TrainedModel:
    """A network with its classes' names and its alarm: what a folder under `saved_models/` holds."""

    network: Network
    classes: tuple[str, ...]
    alarm: Alarm
    facts: dict[str, Any]  # how it was trained and how it did on validation data

    @classmethod
    def calibrated(cls, network: Network, classes: tuple[str, ...], validation: Split, **facts: Any) -> "TrainedModel":
        """The model whose alarm is set on the `validation` images."""
        outputs = network.predictor(draws=DRAWS).predict(to_unit(validation.pixels), "label", "entropy")
        known = validation.labels >= 0
        alarm = Alarm.on(outputs["entropy"][known], draws=DRAWS)
        accuracy = 100 * float(np.mean((outputs["label"] == validation.labels)[known]))
        return cls(network, classes, alarm, facts | {"validation_accuracy": accuracy})

    def predictor(self, *, draws: int | None = None, seed: int = 0) -> Predictor:
        """Its predictor, by default with the draws that the alarm was set for."""
        return self.network.predictor(draws=draws or self.alarm.draws, seed=seed)

    def weights(self) -> dict[str, np.ndarray]:
        """The arrays of `weights.npz`."""
        return {name: variable.numpy() for name, variable in sorted(self.network.named_weights().items())}

    def save(self, folder: Path | str) -> None:
        """Write `model.json` and `weights.npz` into a new `folder`."""
        description = {
            "format": FORMAT,
            "model": self.network.kind,
            "image_size": self.network.size,
            "classes": self.classes,
            "architecture": self.network.architecture,
            "alarm": self.alarm,
            "facts": self.facts,
            **self.network.described(),
        }
        with atomic(Path(folder)) as scratch:
            write_arrays(scratch / "weights.npz", self.weights())
            write_json(scratch / "model.json", description)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the weights."""
        return digest_arrays(*self.weights().values())


def load(folder: Path | str, *, architecture: object = None) -> TrainedModel:
    """The model that `TrainedModel.save` wrote into `folder`.

    A file never causes an import, so a model of your own needs its `architecture` again: the function or `module:name`.
    """
    path = Path(folder) / "model.json"
    if not path.is_file():
        inside = sorted(found.parent for found in Path(folder).glob("[!.]*/model.json"))
        raise InputError(f"{folder} has no model.json" + (f": name one model, such as {inside[0]}" if inside else ""))
    description = read_json(path, version=FORMAT)
    try:
        network = _empty(description, architecture, path.parent)
        _fill(network, path.with_name("weights.npz"))
        network.check_saved(description)
        return TrainedModel(network, tuple(description["classes"]), Alarm(**description["alarm"]), description["facts"])
    except InputError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} does not describe a model: {error!r}") from None


def _empty(description: dict[str, Any], function: object, folder: Path) -> Network:
    kind, size = description["model"], description["image_size"]
    size = tuple(size) if kind in catalog.SEGMENTERS else size
    known = (
        catalog.is_own(kind)
        or kind in catalog.SEGMENTERS
        or kind.removesuffix(catalog.ADVERSARIAL) in catalog.PLAIN_MODELS
    )
    if not known or not 1 <= np.min(size) <= np.max(size) <= MAX_IMAGE_SIZE:
        raise ValueError(f"no model {kind!r} for images of size {size!r}")
    shape: dict[str, Any] = {"size": size, "classes": len(description["classes"])}
    shape["architecture"] = Architecture(**description["architecture"])
    if not catalog.is_own(kind):
        if function is not None:
            raise InputError(f"{folder} holds the built-in model {kind}, which takes no architecture")
        return posterior_of(kind).empty(partial(build, kind, **shape), description)
    if function is None:
        name = kind.removesuffix(catalog.ADVERSARIAL)
        raise InputError(
            f"{folder} needs your code, which a saved model never imports. If you trust it, name it again: "
            f"models.load(folder, architecture={name!r}), or --architecture on the command line"
        )
    own = partial(OwnNetwork, kind, **shape, seed=description["own"]["seed"], function=catalog.name_of(function))
    return posterior_of(kind).empty(own, description)


def _fill(network: Network, path: Path) -> None:
    weights, variables = read_arrays(path), network.named_weights()
    shapes = {name: tuple(variable.shape) for name, variable in variables.items()}
    if {name: array.shape for name, array in weights.items()} != shapes:
        raise InputError(f"{path} does not fit the model that model.json describes")
    for name, variable in variables.items():
        variable.assign(weights[name])
