"""The posteriors that gradient descent on one network gives. The network's layers decide which it is.

- Plain layers give a point estimate.
- Variational layers give a mean-field posterior (Blundell et al., 2015, https://arxiv.org/abs/1505.05424).
- Dropout that stays on gives MC dropout (Gal and Ghahramani, 2016, https://arxiv.org/abs/1506.02142).
"""

from tfp_robust.core.recipe import AdversarialTraining
from tfp_robust.models.network import Trainable
from tfp_robust.models.training import train
from tfp_robust.posteriors.posterior import Fitted, Posterior, Problem


def continued(problem: Problem) -> Trainable:
    """The model's own architecture, with the weights of the training that it starts from."""
    start = problem.starts[0].network
    network = problem.build(start.seed)
    network.set_weights(start.get_weights())
    return network


def _fitted(network: Trainable, problem: Problem, **attack: AdversarialTraining) -> Fitted:
    history = train(
        network,
        problem.data,
        problem.training,
        seed=problem.seed,
        adversarial=attack.get("adversarial"),
        checkpoint=problem.checkpoint,
        progress=problem.progress,
    )
    facts = {"train_images": len(problem.data.labels), "seed": problem.seed, "training": problem.training}
    return network, {**facts, **attack, "history": history}


class Trained(Posterior):
    """Maximizes the evidence lower bound from random weights. Without variational layers, that is the likelihood."""

    def fit(self, problem: Problem) -> Fitted:
        return _fitted(problem.build(problem.seed), problem)


class AdversariallyTrained(Posterior):
    """Trains another model further, on attacked images (Madry et al., 2018, https://arxiv.org/abs/1706.06083)."""

    def fit(self, problem: Problem) -> Fitted:
        return _fitted(continued(problem), problem, adversarial=problem.settings["adversarial"])


class Copied(Posterior):
    """Takes another model's weights as they are, for an architecture that only predicts differently."""

    def fit(self, problem: Problem) -> Fitted:
        return continued(problem), problem.starts[0].facts
