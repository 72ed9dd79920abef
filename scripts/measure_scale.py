"""Time and peak memory as a study grows. Each case is a process of its own, on Linux.

python scripts/measure_scale.py GTSRB_PATH [CASE ...] > reports/published-speed/scale.csv
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfp_robust.report.document import to_toml

Case = tuple[str, int, str, dict[str, Any]]
"""Its name, its size, the pipeline and the settings."""

BRIEF = {"train_images": 1024, "training": {"epochs": 1}, "epsilons": ["8/255"], "perturbations": ["gaussian"]}
ATTACKS = {
    **{name: {"steps": 2} for name in ("pgd", "bim", "mim")},
    "cw": {"rounds": 1, "steps": 2},
    "deepfool": {"steps": 1, "candidates": 3},
    "spsa": {"steps": 1, "queries": 4},
    "square": {"queries": 4},
}
AUDIT = {"models": [], "attacks": ["fgsm"], "perturbations": [], "l2_epsilons": [], "steps": 1, "queries": 2}

COPY = """
import sys
from pathlib import Path
from PIL import Image
from tfp_robust import data

source, folder, times = sys.argv[1:]
gtsrb = data.load("gtsrb", source, size=32)
for part, split in enumerate([gtsrb.train, gtsrb.validation, gtsrb.test]):
    for index, (image, label) in enumerate(zip(split.images, split.labels)):
        Path(folder, str(label)).mkdir(parents=True, exist_ok=True)
        for copy in range(int(times)):
            image[0, 0, 0] = copy  # or the copies would be grouped
            Image.fromarray(image).save(f"{folder}/{label}/{part}-{index}-{copy}.ppm")
"""


def run(*arguments: object) -> tuple[float, float]:
    """Seconds, and peak resident MiB. A child inherits that peak, so this process stays small."""
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def images(gtsrb: dict[str, Any], scratch: Path) -> Iterator[Case]:
    """The models are trained beforehand."""
    study = gtsrb | {"name": "images", "models": ["bnn-flipout"]}
    yield "", 0, "paper", study | {"clean_images": 8, "attacks": []}
    for pipeline, more in {"paper": {}, "audit": AUDIT}.items():
        for count in (1000, 10_000):
            yield f"{pipeline} images", count, pipeline, study | more | {"test_images": count, "clean_images": count}


def repeats(gtsrb: dict[str, Any], scratch: Path) -> Iterator[Case]:
    study = gtsrb | {"models": ["bnn-flipout"], "test_images": 256, "clean_images": 256}
    for count in (1, 5):
        yield "repeats", count, "paper", study | {"name": f"repeats-{count}", "repeats": count}


def data(gtsrb: dict[str, Any], scratch: Path) -> Iterator[Case]:
    """Decodes every image, trains two thin CNNs for an epoch on all that it may, and scores the whole test split."""
    for times in (1, 10):
        run("-c", COPY, gtsrb["data"], folder := scratch / f"images-{times}", times)
        os.environ["TFP_ROBUST_CACHE"] = str(scratch / "cache")
        thin = {"architecture": {"width": 1 / 32}, "training": {"epochs": 1, "batch_size": 256}, "train_images": "all"}
        study = {"dataset": "folder", "data": str(folder), "name": folder.name, "models": [], "attacks": ["fgsm"]}
        yield "data", sum(1 for _ in folder.glob("*/*")), "paper", gtsrb | thin | study


def main(path: str, *chosen: str) -> None:
    gtsrb = {"dataset": "gtsrb", "data": path, "preset": "cpu", "attack": ATTACKS, **BRIEF}
    print("case,size,seconds,peak_mib")
    with tempfile.TemporaryDirectory() as scratch:
        config = Path(scratch, "settings.toml")
        for cases in (cases for cases in (images, repeats, data) if not chosen or cases.__name__ in chosen):
            for name, size, pipeline, settings in cases(gtsrb, Path(scratch)):
                config.write_text(to_toml(settings), encoding="utf-8")
                seconds, peak = run("-m", f"pipelines.{pipeline}", "--config", config, "--out", scratch)
                if name:
                    print(f"{name},{size},{seconds:.0f},{peak:.0f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
