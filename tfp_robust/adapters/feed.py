"""What a user says about a model: how it is fed, and how its outputs are read. Nothing here loads TensorFlow."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from tfp_robust.core.options import Option, items, options
from tfp_robust.data.images import Resize

MAX_SIDE = 1024
"""The largest height or width that a user's model is given, unless it declares more."""


def _range(value: object) -> tuple[float, float]:
    try:
        low, high = map(float, items(value))
    except ValueError:
        low = high = 0
    if not low < high:
        raise ValueError("give what the model takes for black and for white, like 0,255 or -1,1")
    return low, high


def _per_channel(value: object) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, items(value)))
    except ValueError:
        numbers = ()
    if len(numbers) not in (1, 3):
        raise ValueError("give one number, or one for each of three channels")
    return numbers[:1] if len(set(numbers)) == 1 else numbers


def _positive(numbers: tuple[float, ...]) -> tuple[float, ...]:
    if min(numbers) <= 0:
        raise ValueError("a standard deviation is above zero")
    return numbers


def _size(value: object) -> tuple[int, int] | None:
    if value is None:
        return None
    sides = [side for item in items(value) for side in item.split("x")]
    if len(sides) not in (1, 2) or not all(side.isdecimal() and 1 <= int(side) <= MAX_SIDE for side in sides):
        raise ValueError(f"give a side like 96, or a height and a width like 96x128, of at most {MAX_SIDE}")
    return int(sides[0]), int(sides[-1])


def _class_names(value: object) -> tuple[str, ...] | None:
    if value is None:
        return None
    given = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if len(given) == 1:
        given = _names_in(str(given[0]))
    names = tuple(str(name).strip() for name in given)
    if len(set(names)) != len(names) or len(names) < 2 or "" in names:
        raise ValueError("give two or more different names in the order of the model's outputs, or a file of them")
    return names


def _names_in(text: str) -> list[Any]:
    """The names between commas, or those in a file: a JSON list, or one name a line."""
    if "," in text:
        return text.split(",")
    try:
        written = Path(text).expanduser().read_text("utf-8-sig").strip()
    except OSError as error:
        raise ValueError(f"give names with commas between them, or a file of names ({error.strerror})") from None
    return json.loads(written) if re.match(r'\[\s*["\d]', written) else written.splitlines()


PREPROCESSING = ("input_range", "mean", "std", "channels")
Outputs = Literal["logits", "probabilities", "sigmoid"]


@options
class Feed:
    """A model's preprocessing and the meaning of its outputs. Each field is an option of the command line.

    An image in [0, 1] is resized, put in the order `channels`, and mapped to `input_range`. Then `mean` is subtracted,
    and the result is divided by `std`. None stands for what is found out from the model and the images.
    """

    input_range: Annotated[
        tuple[float, float], BeforeValidator(_range), Option("LOW,HIGH", "what the model takes for black and white")
    ] = (0.0, 1.0)
    mean: Annotated[
        tuple[float, ...],
        BeforeValidator(_per_channel),
        Option("M[,M,M]", "subtracted after --input-range, in its units and in the model's order of channels"),
    ] = (0.0,)
    std: Annotated[
        tuple[float, ...],
        BeforeValidator(_per_channel),
        AfterValidator(_positive),
        Option("S[,S,S]", "what the input is divided by after --mean"),
    ] = (1.0,)
    channels: Annotated[
        Literal["rgb", "bgr", "grey"],
        BeforeValidator(lambda text: str(text).lower().replace("ay", "ey")),
        Option("ORDER", "what the model takes: rgb, bgr or grey"),
    ] = "rgb"
    image_size: Annotated[
        tuple[int, int] | None,
        BeforeValidator(_size),
        Option("N|HxW", "for a model that takes any size; without it, the images keep their own"),
    ] = None
    resize: Annotated[
        Resize | None, Option("WAY", "bilinear, antialiased or nearest: how images were resized for the model")
    ] = None
    outputs: Annotated[
        Outputs | None, Option("KIND", "logits, probabilities or sigmoid, where the model does not show which it gives")
    ] = None
    classes: Annotated[
        tuple[str, ...] | None,
        BeforeValidator(_class_names),
        Option("NAMES", "the class of each of the model's outputs, with commas between them, or a file of names"),
    ] = None
    random: Annotated[bool | None, Option("", "whether the model is meant to be random")] = None
    trust_feeding: Annotated[
        bool, Option("", "vouch for the feeding and the class order, even if another fits the images better")
    ] = False

    @property
    def preprocessing(self) -> "Feed":
        """This feed with nothing but what changes the values of pixels."""
        return Feed(**{name: getattr(self, name) for name in PREPROCESSING})

    @property
    def described(self) -> str:
        """The preprocessing in words."""
        parts = [
            f"{'grey' if self.channels == 'grey' else self.channels.upper()} from {numbers(self.input_range, ' to ')}"
        ]
        if self.mean != Feed.mean:
            parts.append(f"less {numbers(self.mean, ', ')}")
        if self.std != Feed.std:
            parts.append(f"divided by {numbers(self.std, ', ')}")
        return "; ".join(parts)

    def options_against(self, other: "Feed") -> str:
        """The options that turn the preprocessing of `other` into this one, for the command line and for Python."""
        flags, arguments = [], []
        for name in PREPROCESSING:
            value = getattr(self, name)
            if value != getattr(other, name):
                text = value if isinstance(value, str) else numbers(value)
                flags.append(f"--{name.replace('_', '-')} {text}")
                arguments.append(f"{name}={_in_python(value)}")
        return f"{' '.join(flags)} (in Python, {', '.join(arguments)})"


def numbers(values: Iterable[float], between: str = ",") -> str:
    """The `values` as short text, such as `0,255`."""
    return between.join(f"{value:g}" for value in values)


def _in_python(value: str | tuple[float, ...]) -> str:
    if isinstance(value, str):
        return repr(value)
    return numbers(value) if len(value) == 1 else f"({numbers(value, ', ')})"
