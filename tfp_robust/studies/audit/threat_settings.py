"""The threats that an audit tries beside any error within an Lp budget. Nothing here loads TensorFlow."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from numbers import Integral
from typing import Annotated, Any

from pydantic import BeforeValidator

from tfp_robust.core.options import Option, items, options
from tfp_robust.core.units import parse_threat

MAX_PATCH_SIZES, MAX_PAIRS = 16, 32
EVERY = "all"


def _sides(value: object) -> list[int]:
    texts = [] if value is None else [text for text in items(value) if text != "none"]
    sides = sorted({int(parse_threat(f"patch:{text}").epsilon) for text in texts})
    if len(sides) > MAX_PATCH_SIZES:
        raise ValueError(f"give up to {MAX_PATCH_SIZES} sizes")
    return sides


def _pairs(value: Any) -> list[str]:
    """Texts such as "stop:speed_50", pairs such as (14, 2), or a table from sources to targets."""
    if isinstance(value, Mapping):
        value = list(value.items())
    given = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if len(given) == 2 and all(isinstance(item, Integral) for item in given):
        given = [given]
    texts = []
    for item in (item for item in given if item is not None):
        text = ":".join(map(str, item)) if isinstance(item, Iterable) and not isinstance(item, str) else str(item)
        parts = [part.strip() for part in text.split(",")]  # a comma may also be part of a name
        texts += parts if all(":" in part or part.lower() == EVERY for part in parts) else [text.strip()]
    texts = [EVERY if text.lower() == EVERY else text for text in texts if text.lower() != "none"]
    if wrong := [text for text in texts if text != EVERY and ":" not in text[1:-1]]:
        raise ValueError(f"{wrong[0]!r} is neither SOURCE:TARGET, such as stop:speed_50 or 14:2, nor {EVERY}")
    if len(texts := list(dict.fromkeys(texts))) > MAX_PAIRS:
        raise ValueError(f"give up to {MAX_PAIRS} pairs, or {EVERY}")
    return texts


@options
class Threats:
    """Patches, chosen targets, shadows and corruptions. None is tried unless it is asked for."""

    patch_sizes: Annotated[
        tuple[int, ...],
        BeforeValidator(_sides),
        Option("SIDE", "also try a square patch of each side, in the model's pixels, and a sticker for a whole class"),
    ] = ()
    targets: Annotated[
        tuple[str, ...],
        BeforeValidator(_pairs),
        Option("SOURCE:TARGET", "also try to turn one class into another, by name or number; all gives a map"),
    ] = ()
    shadows: Annotated[bool, Option("", "also try the worst shadow on each image")] = False
    corruptions: Annotated[bool, Option("", "also try weather and camera faults at five severities")] = False

    @property
    def threats(self) -> "Threats":
        """These fields alone, of settings that have more."""
        return Threats(**{field.name: getattr(self, field.name) for field in fields(Threats)})

    @property
    def named_pairs(self) -> list[str]:
        """The `targets` that name a source and a target."""
        return [text for text in self.targets if text != EVERY]
