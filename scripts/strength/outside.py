"""The attacks that ours are compared with. None uses `tfp_robust.attacks`.

Each takes a PyTorch copy, images `[n, channels, height, width]`, labels `[n]` and a threat, and gives one or more
sets of candidates, `[sets, n, channels, height, width]`.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from tfp_robust.core.threat import Threat
from tfp_robust.studies.benchmark.autoattack import autoattack
from tfp_robust.studies.benchmark.pytorch import Sampled

RIVALS = 9
EOT_DRAWS = 20
BATCH = 128

Objective = Callable[[Tensor], Tensor]
"""From the draws' leads, `[draws, n]`, to what is raised, `[n]`. A lead is the rival's logit less the label's."""


def autoattack_standard(model: Sampled, images: Tensor, labels: Tensor, threat: Threat) -> Tensor:
    """The standard version (Croce and Hein, 2020, https://arxiv.org/abs/2003.01690).

    With two classes it runs without targeted APGD, whose loss needs four, and FAB has one target.
    """
    attack = autoattack(model, model(images[:1]).shape[1], threat, "standard")
    return attack.run_standard_evaluation(images, labels)[0][None]


def autoattack_rand(model: Sampled, images: Tensor, labels: Tensor, threat: Threat) -> Tensor:
    """The two attacks of the rand version, on the deployed mean probability, with 20 draws behind each gradient.

    As shipped, it drops an image after one wrong prediction, which may be luck, and gives back the clean image if it
    saw none. Here both attacks run on every image, and each gives its point of highest loss and its last error.
    """
    apgd = autoattack(model, model(images[:1]).shape[1], threat, "rand").apgd
    apgd.eot_iter = math.ceil(EOT_DRAWS / len(model.sample(images[:1])))
    apgd.init_hyperparam(images)
    found = []
    for loss in ("ce", "dlr"):
        apgd.loss = loss
        highest, _, _, last_error = apgd.attack_single_run(images, labels)
        found += [highest, last_error]
    return torch.stack(found)


def _length(changes: Tensor) -> Tensor:
    return torch.linalg.vector_norm(changes, dim=(1, 2, 3), keepdim=True) + 1e-20


def _step(points: Tensor, direction: Tensor, size: float, images: Tensor, threat: Threat) -> Tensor:
    """A steepest step of `size` budgets, and back into the threat's region."""
    if threat.norm == "linf":
        change = (points + size * threat.epsilon * direction.sign() - images).clamp(-threat.epsilon, threat.epsilon)
    else:
        change = (points + size * threat.epsilon * direction / _length(direction)).clamp(0, 1) - images
        change *= (threat.epsilon / _length(change)).clamp(max=1)
    return (images + change).clamp(0, 1)


def _climb(
    model: Sampled,
    objective: Objective,
    threat: Threat,
    steps: int,
    size: float,
    *pairs: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Momentum steps that shrink along a cosine from `size` budgets, for pairs of an image and a rival.

    `pairs` are the starting points, the clean images, the labels and the rivals. It gives the best points, the
    objective there, and the last points.
    """

    def batch(points: Tensor, images: Tensor, labels: Tensor, rivals: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        rows, momentum = torch.arange(len(labels)), torch.zeros_like(points)
        best, top = points, torch.full([len(labels)], -math.inf)
        for step in range(steps + 1):
            points = points.detach().requires_grad_()
            logits = model.sample(points)
            value = objective(logits[:, rows, rivals] - logits[:, rows, labels])
            (gradient,) = torch.autograd.grad(value.sum(), points)
            points, value = points.detach(), value.detach()
            best, top = torch.where((value > top)[:, None, None, None], points, best), torch.maximum(top, value)
            momentum = 0.5 * momentum + gradient / (gradient.abs().mean((1, 2, 3), keepdim=True) + 1e-20)
            points = _step(points, momentum, size * (1 + math.cos(math.pi * step / steps)) / 2, images, threat)
        return best, top, points

    parts = [batch(*part) for part in zip(*(column.split(BATCH) for column in pairs), strict=True)]
    best, top, last = (torch.cat(column) for column in zip(*parts, strict=True))
    return best, top, last


def _rivals(scores: Tensor, labels: Tensor) -> Tensor:
    """The likeliest wrong classes, `[n, rivals]`."""
    others = scores.scatter(1, labels[:, None], -math.inf)
    return others.topk(min(RIVALS, scores.shape[1] - 1)).indices


class _Deployed(Sampled):
    """A model's deployed prediction as a single draw."""

    def __init__(self, model: Sampled) -> None:
        super().__init__()
        self.model = model

    def sample(self, images: Tensor) -> Tensor:
        return self.model(images)[None]


def triage(model: Sampled, images: Tensor, labels: Tensor, threat: Threat) -> Tensor:
    """Successive halving over pairs of an image and a rival, on the rival's lead in the deployed prediction.

    Five steps go to the likeliest rival, and three to each of nine. Then 12, 40 and 100 steps go to ever fewer pairs,
    those that closed most of their clean gap. An image leaves at its first error, unless the model is random: there an
    error may be luck, so it takes a lead of 1.
    """
    deployed, scores = _Deployed(model), model(images)
    enough = 0.0 if torch.equal(scores, model(images)) else 1.0
    rivals, gaps = _rivals(scores, labels), scores.gather(1, labels[:, None]) - scores
    found, lead = images.clone(), -gaps.gather(1, rivals[:, :1])[:, 0]

    def run(rows: Tensor, targets: Tensor, starts: Tensor, steps: int, size: float) -> tuple[Tensor, Tensor]:
        pairs = starts, images[rows], labels[rows], targets
        points, tops, _ = _climb(deployed, lambda leads: leads[0], threat, steps, size, *pairs)
        now = model(points)  # another class than the target may have won
        reached = (now.gather(1, _rivals(now, labels[rows])[:, :1]) - now.gather(1, labels[rows, None]))[:, 0]
        for row, point, value in zip(rows, points, reached, strict=True):
            if value > lead[row]:
                found[row], lead[row] = point, value
        return points, tops

    run(torch.arange(len(labels)), rivals[:, 0], images, 5, 1.0)
    left = lead <= enough
    rows, targets = left.nonzero()[:, 0].repeat_interleave(rivals.shape[1]), rivals[left].flatten()
    points, tops = run(rows, targets, images[rows], 3, 1.0)
    for pairs_per_image, steps in ((2, 12), (0.5, 40), (0.15, 100)):
        left = lead <= enough
        order = (tops / gaps[rows, targets].clamp(min=1e-6)).argsort(descending=True)
        kept = order[left[rows[order]]][: int(pairs_per_image * left.sum()) + 1]
        if len(kept):
            rows, targets = rows[kept], targets[kept]
            points, tops = run(rows, targets, points[kept], steps, 2.0)
    return found[None]


def every_draw(model: Sampled, images: Tensor, labels: Tensor, threat: Threat) -> Tensor:
    """30 momentum steps toward each of the likeliest rivals, on the mean over draws of -softplus(-lead / 2).

    All draws are so pushed toward one rival, and a draw that is won fades. Each run gives its best and its last point.
    """

    def objective(leads: Tensor) -> Tensor:
        return -functional.softplus(-leads / 2).mean(0)

    found = []
    for rivals in _rivals(model(images), labels).T:
        best, _, last = _climb(model, objective, threat, 30, 1.0, images, images, labels, rivals)
        found += [best, last]
    return torch.stack(found)


def attacks_on(random: bool) -> dict[str, Callable[[Sampled, Tensor, Tensor, Threat], Tensor]]:
    """The attacks for a `random` model or a deterministic one, by their columns."""
    return {
        "autoattack": autoattack_rand if random else autoattack_standard,
        "triage": triage,
        "every_draw": every_draw,
    }
