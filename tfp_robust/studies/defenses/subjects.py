"""What the study of defenses compares, by name."""

from dataclasses import dataclass
from typing import Any

from tfp_robust import catalog

ABLATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "color-ensemble-no-denoising": ("no denoising", {"denoise": False}),
    "color-ensemble-rgb-only": ("RGB only", {"spaces": ("rgb",)}),
    "color-ensemble-no-crop": ("no second pass", {"crop": False}),
}
"""The colour ensemble with a part left out: each one's label, and the arguments of the network's sampler."""

PATTERNED = "cnn+resize-pad"
"""The subject that also meets the attackers of Xie et al., who aim at fixed patterns of resizing and padding."""


@dataclass(frozen=True)
class Subject:
    """What the comparison of defenses judges: a model, perhaps behind a defense or with a part left out."""

    kind: str
    defense: str | None
    variant: dict[str, Any]

    @property
    def tabled(self) -> bool:
        """Whether it stands in the tables of Gowda and Yuan, and so meets their attacks. A user's own does."""
        if catalog.is_own(f"{self.kind}+{self.defense}"):
            return True
        theirs = self.kind.removesuffix(catalog.ADVERSARIAL) in (catalog.SOURCE, "resnet", catalog.COLOR_ENSEMBLE)
        return theirs and self.defense in (None, "pixel-deflection") and not self.variant


def subject_of(name: str) -> Subject:
    """The parts of a name such as `cnn`, `cnn+jpeg` or `color-ensemble-rgb-only`."""
    if name in ABLATIONS:
        return Subject(catalog.COLOR_ENSEMBLE, None, ABLATIONS[name][1])
    kind, _, defense = name.partition("+")
    return Subject(kind, defense or None, {})
