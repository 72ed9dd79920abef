"""From whatever a user gives to an opened model, and what is known of it before it is called."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfp_robust import models
from tfp_robust.adapters import foreign
from tfp_robust.adapters.interface import Foreign
from tfp_robust.core.predictor import Predictor
from tfp_robust.defenses import Defended
from tfp_robust.errors import InputError
from tfp_robust.models.network import Network

Bare = models.TrainedModel | Network | Predictor | Foreign
Model = Bare | Defended


def open_model(model: Any, shape: tuple[int | None, ...] | None = None, *, architecture: object = None) -> Model:
    """Read a path, or wrap an object.

    `shape` is that of one input, for a model that declares none. `architecture` is the function, or its `module:name`,
    that a saved model of a user's own architecture was made with.
    """
    if isinstance(model, Defended):
        return replace(model, model=open_model(model.model, shape, architecture=architecture))
    if architecture is not None:
        if not isinstance(model, str | Path) or not Path(model, "model.json").expanduser().exists():
            raise InputError("an architecture goes only with a model's folder under saved_models/: leave it out")
        return models.load(Path(model).expanduser(), architecture=architecture)
    if isinstance(model, str | Path):
        path = Path(model).expanduser()
        model = models.load(path) if (path / "model.json").exists() else foreign.read(path)
    if not isinstance(model, Model):
        if not callable(model):
            raise InputError(f"the model is a {type(model).__name__}: give a path, a Keras model or a callable")
        model = foreign.wrap(model)
    return replace(model, shape=shape) if isinstance(model, Foreign) and model.shape is None else model


def undefended(model: Model) -> Bare:
    """The model under every defense."""
    return model.bare if isinstance(model, Defended) else model


def is_ours(model: Model) -> bool:
    """Whether it is known to take RGB in [0, 1]."""
    bare = undefended(model)
    return not isinstance(bare, Foreign) or bare.card is not None


def trained_here(model: Model) -> bool:
    """Whether it is known not to have seen our validation images."""
    bare = undefended(model)
    return not isinstance(bare, Foreign) or (bare.card is not None and not bare.card.get("wrapped"))


def class_names(model: Model) -> tuple[str, ...] | None:
    """The class of each output, if the model names them."""
    bare = undefended(model)
    if isinstance(bare, Foreign) and bare.card:
        return tuple(bare.card["classes"])
    if isinstance(bare, Predictor):
        return bare.facts.classes
    return bare.classes if isinstance(bare, Foreign | models.TrainedModel) else None


def defenses_of(model: Any) -> dict[str, list[str]]:
    """The model's defenses in words, as an entry for a table of settings. It is empty if there are none."""
    return {"defenses": model.described} if isinstance(model, Defended) else {}


def default_name(model: Any) -> str:
    """The name of a model as it was given: its file's or "model", with its defenses'."""
    if isinstance(model, Defended):
        return plain_name(f"{default_name(model.model)[: 31 - len(model.defense.name)]}+{model.defense.name}")
    return plain_name(model)


def plain_name(model: Any) -> str:
    """A name that is safe as a file's, and as text in a CSV file, in LaTeX and in a legend."""
    text = model if isinstance(model, str) else model.name if isinstance(model, Path) else ""
    text = re.sub(r"(?i)\.(h5|hdf5|keras)$", "", text.rstrip("/").rpartition("/")[2])
    return re.sub(r"[^A-Za-z0-9_.+-]+", "-", text)[:32].strip("+-_.") or "model"
