"""How a model is fed. Nothing here loads TensorFlow."""

from typing import Annotated, Literal

from pydantic import BeforeValidator

from tfp_robust.core.options import items, options


def _range(value: object) -> tuple[float, float]:
    try:
        low, high = map(float, items(value))
    except ValueError:
        low = high = 0
    if not low < high:
        raise ValueError("give what the model takes for black and for white, like 0,255 or -1,1")
    return low, high


InputRange = Annotated[tuple[float, float], BeforeValidator(_range)]
Channels = Annotated[Literal["rgb", "bgr", "grey"], BeforeValidator(lambda text: str(text).lower().replace("ay", "ey"))]


@options
class Feed:
    input_range: InputRange = (0.0, 1.0)
    channels: Channels = "rgb"

    def options_against(self, other: "Feed") -> str:
        """The options that turn `other` into this feed, for the command line and for Python."""
        low, high = self.input_range
        changes = [(f"--input-range {low:g},{high:g}", f"input_range=({low:g}, {high:g})")]
        changes = changes * (self.input_range != other.input_range)
        changes += [(f"--channels {self.channels}", f"channels={self.channels!r}")] * (self.channels != other.channels)
        return f"{' '.join(flag for flag, _ in changes)} (in Python, {', '.join(code for _, code in changes)})"
