"""Compare the audit's worst case with AutoAttack and with two simple attacks, on six models and in two norms.

    pip install ".[autoattack]"
    python scripts/compare_strength.py GTSRB PLANESNET

The outside attacks take about 45 CPU minutes. Their results are kept, so a second run only audits again.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from strength.outside import attacks_on
from strength.subjects import ROOT, Subject, subjects

import tfp_robust
from tfp_robust.adapters.feed import Feed
from tfp_robust.adapters.opening import open_model
from tfp_robust.adapters.target import as_predictor
from tfp_robust.core.cache import cache_folder
from tfp_robust.core.plan import Plan
from tfp_robust.core.threat import Threat
from tfp_robust.evaluation import evaluate
from tfp_robust.files import derive_seed, digest, digest_arrays, read_arrays, write_arrays
from tfp_robust.studies.benchmark.autoattack import survivors_of
from tfp_robust.studies.benchmark.pytorch import to_numpy, to_torch

# For a random model:
CHOOSINGS = 10  # predictions that choose among an image's candidates
JUDGINGS = 50  # further ones that count


def kept(path: Path, make: Callable[[], np.ndarray]) -> np.ndarray:
    """The array in `path`, which is made if it is not there."""
    if not path.exists():
        write_arrays(path, {"sets": make()})
    return read_arrays(path)["sets"]


def judged(subject: Subject, threat: Threat, sets: np.ndarray) -> np.ndarray:
    """Whether each image stays right under its most harmful candidate in the `sets`, `[judgings, n]`."""
    outcomes = evaluate(subject.deployed, subject.images, subject.labels, seed=derive_seed("outside attacks"))
    choosings, judgings = (CHOOSINGS, JUDGINGS) if subject.random else (1, 1)
    sets = np.concatenate([subject.images[None], sets])
    seen = [pd.concat(outcomes.judge(images, threat) for _ in range(choosings)).groupby("image") for images in sets]
    chosen = np.lexsort([[rows[column].mean() for rows in seen] for column in ("margin", "accuracy")], axis=0)[0]
    worst = sets[chosen, np.arange(len(chosen))]
    return np.stack([outcomes.judge(worst, threat).correct for _ in range(judgings)])


def outside(subject: Subject, threat: Threat, column: str, folder: Path) -> np.ndarray:
    """`judged` for the outside attack of that `column`. Its images and their verdicts are kept in `folder`."""

    def attack() -> np.ndarray:
        print(f"{subject.name}, {threat.norm}: {column}", flush=True)
        torch.manual_seed(0)
        sets = attacks_on(subject.random)[column](
            subject.copy, to_torch(subject.images), torch.tensor(subject.labels), threat
        )
        return np.stack([to_numpy(images) for images in sets])

    key = digest(subject.fingerprint, digest_arrays(subject.images, subject.labels), threat.epsilon)
    stem = f"{subject.name}-{threat.norm}-{column}-{key}"
    return kept(folder / f"{stem}-judged.npz", lambda: judged(subject, threat, kept(folder / f"{stem}.npz", attack)))


def estimate(column: str, right: np.ndarray) -> dict[str, float]:
    """From `[judgings, n]`, the accuracy in per cent and its standard error on these images."""
    judgings, count = right.shape
    variance = right.var(axis=0, ddof=1).sum() / judgings if judgings > 1 else 0.0
    return {column: 100 * right.mean(), f"{column}_error": 100 * np.sqrt(variance) / count}


def ours(subject: Subject) -> tuple[list[np.ndarray], bool]:
    """For each threat, whether each image stays right, `[judgings, n]`; and whether the checks passed.

    An audit counts one prediction of a random model. So there its evaluation is run directly, and the candidates
    that it chose are counted as often as the outside ones.
    """
    (linf, l2), images, labels = subject.threats, subject.images, subject.labels
    if not subject.random:
        budgets = {"epsilons": [linf.epsilon], "l2_epsilons": [l2.epsilon], "perturbations": []}
        audit = tfp_robust.audit(subject.model, images, labels, name=subject.name, **budgets)
        return [survivors_of(audit, threat)[None] for threat in subject.threats], audit.trusted
    model = as_predictor(open_model(subject.model), images, labels, Feed())
    outcomes = evaluate(model, images, labels, subject.threats, plan=Plan(), keep=subject.threats)
    right = [
        np.stack([outcomes.judge(outcomes.kept(threat), threat).correct for _ in range(JUDGINGS)])
        for threat in subject.threats
    ]
    return right, all(check["status"] != "fail" for check in outcomes.checks)


def compare(subject: Subject, folder: Path) -> Iterator[dict[str, Any]]:
    """The table's row for each of the subject's threats."""
    found, trusted = ours(subject)
    for threat, right in zip(subject.threats, found, strict=True):
        row = {"model": subject.name, "norm": threat.norm, "epsilon": threat.epsilon, "n": len(subject.labels)}
        row["clean"] = 100 * judged(subject, threat, subject.images[None]).mean()
        row |= estimate("ours", right) | {"trusted": trusted}
        for column in attacks_on(subject.random):
            row |= estimate(column, outside(subject, threat, column, folder))
        yield row


def beaten(table: pd.DataFrame) -> Iterator[str]:
    """Each outside attack that left a lower accuracy than ours, by more than two standard errors."""
    for column in attacks_on(random=False):
        allowed = 2 * np.hypot(table.ours_error, table[f"{column}_error"])
        for row in table[table.ours - table[column] > allowed].itertuples():
            yield f"{column} on {row.model} in {row.norm}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("gtsrb", type=Path, help="the data set's folder or archive")
    parser.add_argument("planesnet", type=Path, help="the same")
    parser.add_argument("--images", type=int, default=100, help="test images for each model")
    parser.add_argument("--cache", type=Path, default=cache_folder() / "strength", help="keeps the outside results")
    parser.add_argument("--csv", type=Path, default=ROOT / "reports/published-gtsrb/strength.csv", help="the table")
    given = parser.parse_args()
    given.cache.mkdir(parents=True, exist_ok=True)
    every = list(subjects(given.gtsrb, given.planesnet, given.images, given.cache))
    table = pd.DataFrame([row for subject in every for row in compare(subject, given.cache)])
    table.to_csv(given.csv, index=False, float_format="%.8g")
    print(table.to_string(index=False, float_format="{:.4g}".format))
    print("Stronger than the audit:", "; ".join(beaten(table)) or "none")


if __name__ == "__main__":
    main()
