"""Audit `timm/resnet18.a1_in1k` at 224 px beside AutoAttack, and write both accuracies and times.

    pip install ".[autoattack]" huggingface_hub safetensors
    python scripts/race_imagenet.py PHOTOGRAPHS

The photographs are model-labelled: each one's label is the network's own answer, so clean accuracy is 100 %. Both sides
get the same module, on the CPU. The audit's time covers the whole call, with its probing, checks, alarm and noise
conditions. AutoAttack is its standard version, as shipped. It spends minutes on each image that it cannot break, so a
smaller budget makes it far slower.
"""

import argparse
import time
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
"""Of AutoAttack. Larger batches of these images are slower on a CPU."""


def photographs(folder: Path, count: int) -> np.ndarray:
    """The central squares of the first `count` files by name, as float32 `[count, 224, 224, 3]` in [0, 1]."""
    files = sorted(file for file in folder.rglob("*") if file.suffix.lower() in (".jpg", ".jpeg", ".png"))[:count]
    if len(files) < count:
        raise SystemExit(f"{folder} has {len(files)} photographs, and {count} are needed")
    squares = (ImageOps.fit(Image.open(file).convert("RGB"), (SIDE, SIDE)) for file in files)
    return to_unit(np.stack([np.asarray(square) for square in squares]))


def predicted(network: torch.nn.Module, images: np.ndarray) -> np.ndarray:
    return torch.cat([network(batch).argmax(1) for batch in to_torch(images).split(BATCH)]).numpy()


def ours(network: torch.nn.Module, images: np.ndarray, labels: np.ndarray, threat: Threat) -> dict[str, object]:
    audit, start = tfp_robust.audit, time.perf_counter()
    result = audit(network, images, labels, epsilons=[threat.epsilon], l2_epsilons=[])
    seconds = time.perf_counter() - start
    return {"accuracy": 100 * survivors_of(result, threat).mean(), "seconds": seconds, "trusted": result.trusted}


def theirs(network: torch.nn.Module, images: np.ndarray, labels: np.ndarray, threat: Threat) -> dict[str, object]:
    attack, start = autoattack(network, CLASSES, threat, "standard"), time.perf_counter()
    made = to_numpy(attack.run_standard_evaluation(to_torch(images), torch.tensor(labels), batch_size=BATCH)[0])
    seconds = time.perf_counter() - start
    threat.check(made, images)
    return {"accuracy": 100 * np.mean(predicted(network, made) == labels), "seconds": seconds}


SIDES = {"audit": ours, "autoattack": theirs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photographs", type=Path, help="a folder of JPEG or PNG files")
    parser.add_argument("--images", type=int, default=50, help="how many of them")
    parser.add_argument("--epsilon", default="0.25/255", help="the budget in L-infinity")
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
        rows.append({"side": side, **about, **SIDES[side](network, images, labels, threat)})
        pd.DataFrame(rows).to_csv(given.csv, index=False, float_format="%.8g")
        print(rows[-1], flush=True)


if __name__ == "__main__":
    main()
