"""The models of one audit, as the user gave them: each with a name and its own feeding."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from tfp_robust.adapters.feed import Feed
from tfp_robust.adapters.opening import Member, default_name, plain_name
from tfp_robust.errors import InputError, explained

MAX_MODELS = 32


@dataclass(frozen=True)
class Entry:
    """A model that is not opened yet. A list as its `model` is an ensemble."""

    name: str
    model: Any
    feed: Feed
    surrogate: Any
    architecture: Any
    alone: bool = True

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Among several models, an `InputError` says which one it is about."""
        try:
            yield
        except InputError as error:
            if self.alone:
                raise
            own = f"options for it alone go under [feeding.{self.name}] in --config, or in feeding= in Python"
            raise InputError(f"{self.name}: {error}" + (f" ({own})" if "--" in str(error) else "")) from error


def entries(
    given: Any,
    feed: Feed,
    feeding: Mapping[str, Mapping[str, Any]],
    *,
    ensemble: bool = False,
    surrogate: Any = None,
    architecture: Any = None,
    name: str | None = None,
) -> list[Entry]:
    """An entry for each model, in the order given.

    Args:
        given: a model, a list of models, or a mapping from names to models. A list inside either is an ensemble.
            A dictionary in a model's place holds the `model` and its own `feeding`.
        feed: holds for every model, and so do `surrogate` and `architecture`.
        feeding: by a model's name, what holds for it instead: fields of `Feed`, `surrogate` and `architecture`. A
            member of an ensemble may have fields of `Feed` too.
        ensemble: whether all the models together are one.
        name: of a single model, in place of its file's.
    """
    named = isinstance(given, Mapping)
    models = list(given.values() if named else given if isinstance(given, list | tuple) else [given])
    if ensemble and len(models) < 2:
        raise InputError("an ensemble needs two or more models: give --model once for each")
    if not 1 <= len(models) <= MAX_MODELS:
        raise InputError(f"give 1 to {MAX_MODELS} models, not {len(models):,}")
    members = chain.from_iterable(model for model in models if isinstance(model, list | tuple))
    if any(isinstance(model, Mapping) and "model" not in model for model in chain(models, members)):
        raise InputError('a dictionary in the place of a model holds it under "model", beside its options')
    models = [models] if ensemble else models
    names = [plain_name(str(name)) for name in given] if named and not ensemble else _names(models)
    if name and len(models) > 1:
        raise InputError("name is for one model: to name several, give them as a dictionary")
    names = [plain_name(name)] if name else names
    if any(_clashes(names)):
        raise InputError(f"the models need names that differ in more than case, not {', '.join(names)}")
    if not isinstance(feeding, Mapping) or not all(isinstance(own, Mapping) for own in feeding.values()):
        raise InputError("feeding holds a table of options for each model's name")
    tables = {plain_name(str(name)): dict(own) for name, own in feeding.items()}
    member_names = [_names(model) if isinstance(model, list | tuple) else [] for model in models]
    known = list(dict.fromkeys(chain(names, *member_names)))
    if unknown := [key for key in tables if key not in known]:
        raise InputError(f"'feeding.{unknown[0]}' names no model: they are called {', '.join(known)}")

    def changed(base: Feed, name: str, own: Mapping[str, Any]) -> Feed:
        with explained("feeding", name):
            return replace(base, **own)

    def entry(name: str, model: Any, members: list[str]) -> Entry:
        own = dict(tables.get(name, {}))
        if isinstance(model, Mapping):
            own = {**model, **own}
            model = own.pop("model")
        others = own.pop("surrogate", surrogate), own.pop("architecture", architecture)
        fed = changed(feed, name, own)
        if members:
            model = [
                Member(one, changed(fed, key, tables[key])) if key in tables and key != name else one
                for key, one in zip(members, model, strict=True)
            ]
        return Entry(name, model, fed, *others, alone=len(models) == 1)

    return list(map(entry, names, models, member_names))


def _clashes(names: Sequence[str]) -> list[bool]:
    """Names become folders, and some file systems ignore case."""
    counts = Counter(name.lower() for name in names)
    return [counts[name.lower()] > 1 for name in names]


def _spellings(model: Any) -> tuple[str, str, str]:
    """A model's name; that with its file's suffix; and that with its folder."""
    if isinstance(model, Mapping):
        return _spellings(model["model"])
    if not isinstance(model, str | Path) or not Path(model).expanduser().exists():
        return (default_name(model),) * 3
    path = Path(os.path.abspath(Path(model).expanduser()))  # "." gets its name, and a link keeps its own
    stem = default_name(path)
    return stem, plain_name(f"{stem[:24]}-{path.suffix[1:]}"), plain_name(f"{path.parent.name[-15:]}-{stem}")


def _names(models: Sequence[Any]) -> list[str]:
    """Equal stems are told apart by their suffixes, or else by their folders, or else by their places in the list."""
    spellings = list(map(_spellings, models))
    names = [stem for stem, *_ in spellings]
    for longer in (1, 2):
        tried = [
            own[longer] if clash else name for name, own, clash in zip(names, spellings, _clashes(names), strict=True)
        ]
        names = [name if clash else new for name, new, clash in zip(names, tried, _clashes(tried), strict=True)]
    while any(clashes := _clashes(names)):
        names = [f"{name[:29]}-{place + 1}" if clashes[place] else name for place, name in enumerate(names)]
    return names
