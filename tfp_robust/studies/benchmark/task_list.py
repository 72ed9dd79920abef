"""The tasks of the benchmark by name, in table order. Nothing here loads TensorFlow."""

from dataclasses import dataclass, replace

OURS = "tfp_robust"


@dataclass(frozen=True)
class Task:
    """One row of the benchmark's table."""

    share: float  # of the benchmark's `test_images`
    measure: str  # shows that both sides did the same work
    label: str  # a format string, given the attacks' settings and PGD's `step`
    model: str = "cnn"  # the example that it runs on, or takes its architecture from
    joins: str | None = None  # another task, whose race it shares
    bfloat16: bool = False  # whether our side computes in it
    autoattack: bool = False  # whether that is the peer, which needs an extra of its own


def _with_bfloat16(name: str, task: Task) -> dict[str, Task]:
    label = f"as {name}, with our side in bfloat16, the peers in float32, and all results judged in float32"
    return {name: task, f"{name}-bfloat16": replace(task, label=label, joins=name, bfloat16=True)}


_AUDIT = Task(
    1,
    "accuracy",
    "a whole audit of the adversarially trained CNN at ε = 8/255, with its tracing, checks and alarm, against "
    "AutoAttack's standard version",
    "cnn-adv",
    autoattack=True,
)

TASKS = {
    "pgd-verdict": Task(
        1, "accuracy", "robust accuracy by PGD at ε = 8/255, in up to {pgd[steps]} steps of {step:.3g} ε"
    ),
    **_with_bfloat16(
        "pgd-fixed",
        Task(1, "accuracy", "PGD at ε = 8/255, with all {pgd[steps]} steps of {step:.3g} ε on every image"),
    ),
    "deepfool": Task(1 / 2, "median_l2", "DeepFool over {deepfool[candidates]} classes"),
    **_with_bfloat16("cw", Task(1 / 4, "median_l2", "C&W with {cw[rounds]} rounds of {cw[steps]} steps")),
    "square": Task(1 / 2, "accuracy", "robust accuracy by up to {square[queries]:,} Square queries at ε = 0.10"),
    "spsa": Task(
        1 / 4,
        "accuracy",
        "robust accuracy at ε = 0.10 by up to {spsa[steps]} SPSA steps of {spsa[queries]} queries, between which "
        "ours also tries the edge of the budget",
    ),
    "bnn-predict": Task(2, "accuracy", "30 draws of a Flipout head", "bnn-flipout"),
    "bnn-gradient": Task(
        1, "accuracy", "a gradient over 20 draws of a Flipout head, judged by one step of 2/255", "bnn-flipout"
    ),
    **_with_bfloat16("fbnn-train", Task(5, "loss", "training steps of a Flipout F-BNN")),
    "audit-standard": _AUDIT,
    "audit-apgd": replace(
        _AUDIT,
        label="a whole audit of the adversarially trained CNN, against only the two APGD stages of standard AutoAttack",
        joins="audit-standard",
    ),
    "audit-rand": replace(
        _AUDIT,
        label="a whole audit of the BNN at ε = 8/255, against AutoAttack's rand version on the mean of its 10 draws",
        model="bnn-flipout",
    ),
}


def race_of(task: str) -> str:
    """The name of the race in which `task` is timed."""
    return TASKS[task].joins or task
