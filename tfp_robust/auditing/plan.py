"""What an audit does, and how it feeds a model. Nothing here loads TensorFlow."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from tfp_robust import catalog
from tfp_robust.options import Count, Seed, budgets, items, names, options

EPSILONS = (*(steps / 255 for steps in (0.5, 1, 2, 3, 4, 6, 8, 12, 16)), 0.1, 0.15)
L2_EPSILONS = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0)
MAX_IMAGES = 100_000


def _above_zero(epsilons: tuple[float, ...]) -> tuple[float, ...]:
    if not any(epsilons):
        raise ValueError("give a budget above zero; zero is always measured")
    return tuple(filter(None, epsilons))


def _range(value: object) -> tuple[float, float]:
    try:
        low, high = map(float, items(value))
    except ValueError:
        low = high = 0
    if not low < high:
        raise ValueError("give what the model takes for black and for white, like 0,255 or -1,1")
    return low, high


Draws = Annotated[Count, Field(le=1000)]
Steps = Annotated[Count, Field(le=100_000)]
Epsilons = Annotated[tuple[float, ...], budgets(), AfterValidator(_above_zero)]
L2Epsilons = Annotated[tuple[float, ...], budgets("l2"), AfterValidator(lambda found: tuple(filter(None, found)))]
InputRange = Annotated[tuple[float, float], BeforeValidator(_range)]
Channels = Annotated[Literal["rgb", "bgr", "grey"], BeforeValidator(lambda text: str(text).lower().replace("ay", "ey"))]


@options
class Plan:
    epsilons: Epsilons = EPSILONS  # in L-infinity
    l2_epsilons: L2Epsilons = L2_EPSILONS
    steps: Steps = 50  # of each APGD run
    queries: Count = 500  # of the gradient-free attack
    draws: Draws = 10  # behind the deployed prediction of a random model
    gradient_draws: Draws = 10  # behind each gradient or query
    perturbations: Annotated[tuple[str, ...], names(catalog.PERTURBATIONS)] = tuple(catalog.PERTURBATIONS)
    seed: Seed = 0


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
