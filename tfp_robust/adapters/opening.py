"""From whatever a user gives to an opened model, and what is known of it before it is called."""

import re
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from tfp_robust import models
from tfp_robust.adapters import callables, foreign, named
from tfp_robust.adapters.feed import Feed
from tfp_robust.adapters.interface import Foreign, Shape
from tfp_robust.core.predictor import Predictor
from tfp_robust.defenses import Defended
from tfp_robust.errors import InputError, explained
from tfp_robust.files import digest
from tfp_robust.models.network import Network


class Member(NamedTuple):
    """One model of an ensemble. Without a `feed` of its own, it is fed as the ensemble is."""

    model: Any
    feed: Feed | None = None


@dataclass(frozen=True)
class Ensemble:
    """Opened models whose mean probability is the prediction."""

    members: tuple[Member, ...]


Bare = models.TrainedModel | Network | Predictor | Foreign | Ensemble
Model = Bare | Defended


def open_model(model: Any, shape: Shape | None = None, *, architecture: object = None) -> Model:
    """Read a path, import a `module:name`, or wrap an object. A list of these is one ensemble.

    Args:
        model: as a user gave it. In a list, a dictionary holds a `model` and the fields of its own `Feed`.
        shape: that of one input, for a model that declares none.
        architecture: the function, or its `module:name`, that a saved model of a user's own was made with.
    """
    if isinstance(model, Defended):
        return replace(model, model=open_model(model.model, shape, architecture=architecture))
    if type(model) in (list, tuple):
        if not model:
            raise InputError("the list of models is empty")
        members = map(_member, model)
        return Ensemble(tuple(Member(open_model(one, shape, architecture=architecture), feed) for one, feed in members))
    if architecture is not None:
        if not isinstance(model, str | Path) or not Path(model, "model.json").expanduser().exists():
            raise InputError("an architecture goes only with a model's folder under saved_models/: leave it out")
        return models.load(Path(model).expanduser(), architecture=architecture)
    if named.recognizes(model):
        made, code = named.load(model)
        return _with_code(open_model(Path(made) if isinstance(made, str) else made, shape), code)
    if isinstance(model, str | Path):
        path = Path(model).expanduser()
        model = models.load(path) if (path / "model.json").exists() else foreign.read(path)
    if not isinstance(model, Model):
        if not callable(model):
            raise InputError(
                f"the model is a {type(model).__name__}: give a path, a Keras model, a PyTorch module or a callable"
            )
        model = callables.wrap(model)
    return replace(model, shape=shape) if isinstance(model, Foreign) and model.shape is None else model


def _member(given: Any) -> Member:
    if isinstance(given, dict) and "model" in given:
        with explained():
            return Member(given["model"], Feed(**{key: value for key, value in given.items() if key != "model"}))
    return given if isinstance(given, Member) else Member(given)


def _with_code(model: Model, code: str) -> Model:
    """`model` with the hash of the `code` that made it, which goes into its fingerprint."""
    if isinstance(model, Defended):
        return replace(model, model=_with_code(model.model, code))
    if isinstance(model, Ensemble):
        return Ensemble(tuple(Member(_with_code(one, code), feed) for one, feed in model.members))
    if isinstance(model, Predictor) and model.facts.fingerprint:
        model = copy(model)
        model.facts = replace(model.facts, fingerprint=digest(code, model.facts.fingerprint))
    return replace(model, code=code) if isinstance(model, Foreign) else model


def undefended(model: Model) -> Bare:
    """The model under every defense."""
    return model.bare if isinstance(model, Defended) else model


def singles(model: Model) -> list[Bare]:
    """The model under every defense, or each member of an ensemble so."""
    bare = undefended(model)
    return [one for member in bare.members for one in singles(member.model)] if isinstance(bare, Ensemble) else [bare]


def is_ours(model: Model) -> bool:
    """Whether it is known to take RGB in [0, 1]."""
    return all(not isinstance(bare, Foreign) or bare.card is not None for bare in singles(model))


def trained_here(model: Model) -> bool:
    """Whether it is known not to have seen our validation images."""
    cards = [bare.card for bare in singles(model) if isinstance(bare, Foreign)]
    return all(card is not None and not card.get("wrapped") for card in cards)


def class_names(model: Model) -> tuple[str, ...] | None:
    """The class of each output, if the model names them. An ensemble has those of its first member."""
    bare = singles(model)[0]
    if isinstance(bare, Foreign) and bare.card:
        return tuple(bare.card["classes"])
    if isinstance(bare, Predictor):
        return bare.facts.classes
    return bare.classes if isinstance(bare, Foreign | models.TrainedModel) else None


def defenses_of(model: Any) -> dict[str, list[str]]:
    """The model's defenses in words, as an entry for a table of settings. It is empty if there are none."""
    return {"defenses": model.described} if isinstance(model, Defended) else {}


def default_name(model: Any) -> str:
    """The name of a model as it was given: its file's or function's, "ensemble" or "model", with its defenses'."""
    if isinstance(model, Defended):
        return plain_name(f"{default_name(model.model)[: 31 - len(model.defense.name)]}+{model.defense.name}")
    if type(model) in (list, tuple, Ensemble):
        return "ensemble"
    return plain_name(model.partition(":")[2] if named.recognizes(model) else model)


def plain_name(model: Any) -> str:
    """A name that is safe as a file's, and as text in a CSV file, in LaTeX and in a legend."""
    text = model if isinstance(model, str) else model.name if isinstance(model, Path) else ""
    text = re.sub(r"(?i)\.(h5|hdf5|keras|onnx|tflite)$", "", text.rstrip("/").rpartition("/")[2])
    return re.sub(r"[^A-Za-z0-9_.+-]+", "-", text)[:32].strip("+-_.") or "model"
