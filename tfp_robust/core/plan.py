"""The budgets and the effort of a direct evaluation. Nothing here loads TensorFlow."""

from typing import Annotated

from pydantic import AfterValidator, Field

from tfp_robust.core.options import Count, Seed, budgets, options

EPSILONS = (*(steps / 255 for steps in (0.5, 1, 2, 3, 4, 6, 8, 12, 16)), 0.1, 0.15)
L2_EPSILONS = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0)
MAX_IMAGES = 100_000
MANY_QUERIES = 5000


def _above_zero(epsilons: tuple[float, ...]) -> tuple[float, ...]:
    if not any(epsilons):
        raise ValueError("give a budget above zero; zero is always measured")
    return tuple(filter(None, epsilons))


Draws = Annotated[Count, Field(le=1000)]
Steps = Annotated[Count, Field(le=100_000)]
Epsilons = Annotated[tuple[float, ...], budgets(), AfterValidator(_above_zero)]
L2Epsilons = Annotated[tuple[float, ...], budgets("l2"), AfterValidator(lambda found: tuple(filter(None, found)))]


@options
class Plan:
    """The budgets of a direct evaluation, the effort of its attacks, and the draws of a random model."""

    epsilons: Epsilons = EPSILONS  # in L-infinity
    l2_epsilons: L2Epsilons = L2_EPSILONS
    steps: Steps = 50  # of each APGD run
    queries: Count = 200  # of the gradient-free attack
    draws: Draws = 10  # behind the deployed prediction of a random model
    gradient_draws: Draws = 10  # behind each gradient or query
    seed: Seed = 0

    @property
    def most_queries(self) -> int:
        """For a model whose gradients are doubted or absent: 25 times the `queries`, up to `MANY_QUERIES`."""
        return max(min(25 * self.queries, MANY_QUERIES), self.queries)
