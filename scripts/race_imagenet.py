"""Audit `timm/resnet18.a1_in1k` at 224 px beside AutoAttack, and write both accuracies and times.

    pip install ".[autoattack]" huggingface_hub safetensors
    python scripts/race_imagenet.py PHOTOGRAPHS

The photographs are model-labelled: each one's label is the network's own answer, so clean accuracy is 100 %. Both sides
get the same module, on the CPU. The audit's time covers the whole call, with its probing, checks, alarm and noise
conditions. AutoAttack is its standard version, as shipped. It spends minutes on each image that it cannot break, so a
smaller budget makes it far slower. The default is one at which a few images survive, since otherwise both accuracies
are zero, and only the first of AutoAttack's four attacks runs.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from frameworks.resnet import CLASSES, NAME, SIDE, resnet18
from PIL import Image, ImageOps

import tfp_robust
from tfp_robust.core.plan import Plan
from tfp_robust.core.threat import Threat
from tfp_robust.data import to_unit
from tfp_robust.runner.records import environment
from tfp_robust.studies.benchmark.autoattack import autoattack, survivors_of
from tfp_robust.studies.benchmark.pytorch import to_numpy, to_torch

ROOT = Path(__file__).parents[1]
BATCH = 10
"""Of AutoAttack."""

Rows = Iterator[dict[str, object]]


def photographs(folder: Path, count: int) -> np.ndarray:
    """The central squares of the first `count` files by name, as float32 `[count, 224, 224, 3]` in [0, 1]."""
    files = sorted(file for file in folder.rglob("*") if file.suffix.lower() in (".jpg", ".jpeg", ".png"))[:count]
    if len(files) < count:
        raise SystemExit(f"{folder} has {len(files)} photographs, and {count} are needed")
    squares = (ImageOps.fit(Image.open(file).convert("RGB"), (SIDE, SIDE)) for file in files)
    return to_unit(np.stack([np.asarray(square) for square in squares]))


def predicted(network: torch.nn.Module, images: np.ndarray) -> np.ndarray:
    return torch.cat([network(batch).argmax(1) for batch in to_torch(images).split(BATCH)]).numpy()


def ours(network: torch.nn.Module, images: np.ndarray, labels: np.ndarray, threat: Threat) -> Rows:
    audit, start = tfp_robust.audit, time.perf_counter()
    result = audit(network, images, labels, epsilons=[threat.epsilon], l2_epsilons=[])
    seconds, accuracy = time.perf_counter() - start, 100 * survivors_of(result, threat).mean()
    yield {"after": "everything", "accuracy": accuracy, "seconds": seconds, "trusted": result.trusted}


def theirs(network: torch.nn.Module, images: np.ndarray, labels: np.ndarray, threat: Threat) -> Rows:
    """A row after each of its attacks, with the time so far. Each attack gets the images that are left."""
    attack, left, seconds = autoattack(network, CLASSES, threat, "standard"), np.arange(len(labels)), 0.0
    for name in list(attack.attacks_to_run):
        if len(left):
            attack.attacks_to_run, truth, start = [name], torch.tensor(labels[left]), time.perf_counter()
            made = to_numpy(attack.run_standard_evaluation(to_torch(images[left]), truth, batch_size=BATCH)[0])
            seconds += time.perf_counter() - start
            threat.check(made, images[left])
            left = left[predicted(network, made) == labels[left]]
        yield {"after": name, "accuracy": 100 * len(left) / len(labels), "seconds": seconds}


SIDES = {"audit": ours, "autoattack": theirs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photographs", type=Path, help="a folder of JPEG or PNG files")
    parser.add_argument("--images", type=int, default=50, help="how many of them")
    parser.add_argument("--epsilon", default="0.2/255", help="the budget in L-infinity")
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=list(SIDES), help="which to run")
    parser.add_argument("--csv", type=Path, default=ROOT / "reports/published-frameworks/imagenet.csv")
    given = parser.parse_args()
    threat = Threat(epsilon=Plan(epsilons=given.epsilon).epsilons[0])
    torch.set_num_threads(threads := environment()["threads"])
    network, images = resnet18(), photographs(given.photographs, given.images)
    labels = predicted(network, images)
    about = {"model": NAME, "n": len(labels), "epsilon": threat.epsilon, "threads": threads}
    given.csv.parent.mkdir(parents=True, exist_ok=True)
    rows = []
    for side in given.sides:
        for row in SIDES[side](network, images, labels, threat):
            rows.append({"side": side, **about, **row})
            pd.DataFrame(rows).to_csv(given.csv, index=False, float_format="%.8g")
            print(side, row, flush=True)


if __name__ == "__main__":
    main()
