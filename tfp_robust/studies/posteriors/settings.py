"""The settings of the study of posteriors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, Field

from tfp_robust import catalog
from tfp_robust.core.options import any_of, in_table_order, names, options
from tfp_robust.core.plan import Draws, Plan
from tfp_robust.runner.presets import FULL_EFFORT, Table, merge
from tfp_robust.runner.settings import DirectSettings
from tfp_robust.studies.posteriors.compared import COMPARED, KNOWN, OF_VGG, references

TRANSFERRED = "pgd"
"""The attack that is made on the point estimate, to test the direct ones."""

_QUICK_CHAINS = {"warm_up": 50, "iterations": 200, "steps": 20, "samples": 8}
PRESETS: dict[str, Table] = {
    "quick": {
        "models": [kind for kind in COMPARED if kind not in ("fbnn-bbb", "vi-wide", "vi-exact-wide")],
        "epsilons": ["2/255", "8/255"],
        "test_images": 50,
        "steps": 10,
        "queries": 20,
        "draws": 4,
        "gradient_draws": 4,
        "fbnn_draws": 2,
        "attack_draws": [1, 4],
        "members": 2,
        "mlp_members": 2,
        "mlp_draws": 16,
        "mlp": {"images": 500, "hidden": 16, "epochs": 100},
        "swag": {"epochs": 2, "samples": 3},
        "sghmc": {"cycles": 2, "samples": 2},
        "hmc": _QUICK_CHAINS | {"iterations": 500, "steps": 30, "samples": 32},
        "hmc_head": _QUICK_CHAINS,
        "attack": {TRANSFERRED: {"steps": 10}},
    },
    "cpu": {
        "models": [kind for kind in COMPARED if kind != "vi-wide"],
        "epsilons": ["2/255", "8/255"],
        "clean_images": 3000,
        "steps": 30,
        "queries": 50,
        "fbnn_draws": 3,
        "attack_draws": [1, 6],
        "bfloat16": True,
        "members": 3,
        "swag": {"samples": 6},
        "sghmc": {"cycles": 3, "samples": 2},
        "attack": {TRANSFERRED: {"steps": 20}},
    },
    "full": FULL_EFFORT | {"members": 4, "attack_draws": [1, 3, 10, 30]},
}

CPU_CUTS: dict[str, Table] = {
    "planesnet": {"training": {"epochs": 10}},
    "gtsrb": {"training": {"epochs": 6}},
}
"""What else the preset `cpu` gives up, since a repeat has over a dozen trainings."""


def _with_references(kinds: tuple[str, ...]) -> tuple[str, ...]:
    if not any(catalog.model(kind).bayesian for kind in kinds):
        raise ValueError("name at least one posterior")
    needed = {other for kind in kinds for other in references(kind)}
    return tuple(in_table_order({*kinds, *needed, *(references(kind).point for kind in needed)}, KNOWN))


@options
class PosteriorSettings(DirectSettings):
    """Which posteriors are compared, and how many draws the attacks of the theory get."""

    models: Annotated[
        tuple[str, ...],
        names(KNOWN, every=COMPARED, own=False),
        AfterValidator(_with_references),
        any_of(KNOWN, ". Each brings the point estimate and the ensemble of its network", own=False),
    ] = _with_references(COMPARED)
    attack_draws: Annotated[
        tuple[Draws, ...], Field(min_length=1, max_length=8), AfterValidator(lambda draws: tuple(sorted(set(draws))))
    ] = (1, 3, 10)  # draws behind each gradient of FGSM and PGD
    mlp_draws: Draws = 32  # in place of `draws` and `gradient_draws` for the MLP, whose draws are cheap and far apart

    pipeline: ClassVar[str] = "posteriors"
    unused: ClassVar[tuple[str, ...]] = ("attacks", "l2_epsilons", "adversarial")

    @classmethod
    def defaults(cls, dataset: str, preset: str) -> Table:
        common = {"models": COMPARED, "epsilons": ["1/255", "2/255", "4/255", "8/255"], "l2_epsilons": []}
        table = merge(super().defaults(dataset, preset), common, PRESETS[preset])
        if preset == "cpu":
            table = merge(table, CPU_CUTS.get(dataset, {}))
        if dataset == "gtsrb":  # a few dozen images of each class are too few for the small network
            table["models"] = [kind for kind in table["models"] if kind in OF_VGG]
        return table

    def plan(self, repeat: Any, kind: str = catalog.SOURCE) -> Plan:
        plan = super().plan(repeat, kind)
        return replace(plan, draws=self.mlp_draws, gradient_draws=self.mlp_draws) if kind == "mlp-vi" else plan

    @property
    def methods(self) -> dict[str, Sequence[str]]:
        return {"perturbation": self.perturbations, "attack": [TRANSFERRED]}
