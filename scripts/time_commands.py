"""Time every command and Python call on a small and a large input, with its start-up. It runs on Linux.

    pip install ".[torch]"
    python scripts/time_commands.py GTSRB PLANESNET CAMVID --release CHECKOUT

Each case is a process of its own, and is added to the CSV file unless it is there already. The studies run their
`quick` preset with few models, and their small case pays for the training that the large one reuses.
"""

import argparse
import csv
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "saved_models/examples"
ONE_BUDGET = "--epsilons 8/255 --l2-epsilons none"

STUDIES = {
    "paper": ("--models bnn-flipout", 10, 200),
    "audit": (f"--models none {ONE_BUDGET}", 10, 500),
    "defenses": ("--models none --defenses jpeg", 10, 200),
    "detectors": ("--models bnn-flipout --detectors mean-blur", 10, 200),
    "posteriors": ("--models laplace", 10, 200),
}
"""For each study on PlanesNet: its options, and the attacked images of its small and its large case."""

PREPARE = """
import sys, keras, numpy as np
from frameworks.forms import in_keras
from tfp_robust import data, models

gtsrb, cnn = sys.argv[1:]
signs = data.load("gtsrb", gtsrb, size=32).test.sample(2000, 5)
np.savez("signs.npz", x=data.to_unit(signs.images), y=signs.labels)
in_keras(models.load(cnn).network).save("cnn.keras")
keras.utils.set_random_seed(0)
keras.Sequential([keras.Input((32, 32, 3)), keras.layers.Conv2D(16, 5, padding="same", activation="relu"),
                  keras.layers.Conv2D(5, 3, padding="same")]).save("segmenter.keras")
mobile = keras.applications.MobileNetV2(weights=None, classes=43, classifier_activation=None)
for norm in (layer for layer in mobile.layers if hasattr(layer, "momentum")):
    norm.momentum = 0.0
mobile(keras.ops.image.resize(data.to_unit(signs.images[:16]), (224, 224)), training=True)
mobile.save("mobile.keras")
"""

BEFORE_A_CALL = """
import sys, numpy as np, tfp_robust
count, cnn = int(sys.argv[1]), sys.argv[2]
x, y = (array[:count] for array in np.load("signs.npz").values())
def own_answers(file, images):
    import keras
    return keras.saving.load_model(file).predict(images, 4, verbose=0).argmax(-1)
"""
ATTACK = "from tfp_robust import attacks as a, evaluation as e; threat = a.Threat(epsilon=2 / 255); "

CALLS = {
    "audit": ("tfp_robust.audit(cnn, x, y, epsilons='2/255', l2_epsilons=[])", 20, 1000),
    "export": ("tfp_robust.export('cnn.keras', f'exported-{count}', x, y)", 100, 2000),
    "craft": (ATTACK + "e.craft(a.PGD(), cnn, x, y, threat)", 20, 1000),
    "survivors": (ATTACK + "e.survivors(a.PGD(), cnn, x, y, [threat])", 20, 1000),
    "score_segmenter": (
        "tfp_robust.score_segmenter('segmenter.keras', x, own_answers('segmenter.keras', x), epsilons='2/255', "
        "trust_feeding=True)",
        4,
        40,
    ),
    "laplace": ("tfp_robust.laplace('cnn.keras', x, y)", 100, 2000),
    "certify": ("tfp_robust.certify(cnn, x, y, sigma=0.12, samples=200)", 4, 20),
}
"""For each call: its code, and the images of its small and its large case."""

MOBILE = (
    "x = np.repeat(np.repeat(x, 7, 1), 7, 2); tfp_robust.audit('mobile.keras', x, own_answers('mobile.keras', x), "
    "epsilons='2/255', l2_epsilons=[], trust_feeding=True)"
)


class Case(NamedTuple):
    """One process: what it is called, how many images it gets, Python's arguments, and whose code it runs."""

    name: str
    images: int
    arguments: list[str]
    checkout: Path = ROOT


def command(name: str, images: int, line: str, checkout: Path = ROOT) -> Case:
    return Case(name, images, ["-m", *shlex.split(f"pipelines.{line}")], checkout)


def call(name: str, images: int, code: str) -> Case:
    return Case(name, images, ["-c", BEFORE_A_CALL + code, str(images), str(EXAMPLES / "gtsrb-cnn")])


def cases(gtsrb: Path, planesnet: Path, camvid: Path, release: Path | None) -> Iterator[Case]:
    signs, planes = f"--dataset gtsrb --data '{gtsrb}'", f"--dataset planesnet --data '{planesnet}'"
    bnn, cnn = (f"--model '{EXAMPLES}/gtsrb-{kind}'" for kind in ("bnn-flipout", "cnn"))
    yield command("audit --help", 0, "audit --help")
    if release:
        yield command("audit of the BNN by 0.2.0", 250, f"audit {bnn} {signs} --name release", release)
    yield command("audit of the BNN", 250, f"audit {bnn} {signs} --name bnn")
    yield command("audit of the CNN", 250, f"audit {cnn} {signs} --name cnn")
    yield command("audit of the CNN as .keras", 250, f"audit --model cnn.keras {signs} --name keras")
    yield command("audit of the CNN", 20, f"audit {cnn} {signs} --name few --test-images 20")
    yield command("report", 250, "report --name cnn")
    yield command("export", 0, f"export {bnn} --to exported")
    yield call("tfp_robust.audit of MobileNetV2 at 224 px", 10, MOBILE)
    for name, (code, *counts) in CALLS.items():
        yield from (call(f"tfp_robust.{name}", count, code) for count in counts)
    for name, (options, *counts) in STUDIES.items():
        yield from (command(name, count, f"{name} {planes} {options} --test-images {count}") for count in counts)
    for count in (2, 16):
        line = f"segmentation --dataset camvid --data '{camvid}' --models fcn8s --defenses none --test-images {count}"
        yield command("segmentation", count, line)
    for count, epochs in ((20, 1), (200, 3)):
        line = f"harden {planes} --against linf:2/255 --epochs {epochs} --test-images {count} --name h{count}"
        yield command("harden", count, line)
    for count in (4, 20):
        yield command("certify", count, f"certify {cnn} {signs} --sigma 0.12 --samples 200 --test-images {count}")


def measured(case: Case, folder: str) -> dict[str, object]:
    """Seconds, CPU seconds and peak resident MiB of one process that runs in `folder`."""
    environment, start = os.environ | {"PYTHONPATH": f"{case.checkout}:{ROOT / 'scripts'}"}, time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        arguments = [sys.executable, *case.arguments]
        with subprocess.Popen(arguments, stdout=log, stderr=log, cwd=folder, env=environment) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            raise SystemExit(f"{case.name} failed:\n{log.read()[-2000:]}")
    times = {"seconds": time.perf_counter() - start, "cpu_seconds": usage.ru_utime + usage.ru_stime}
    figures = {name: round(value, 1) for name, value in times.items()} | {"peak_mib": usage.ru_maxrss // 1024}
    return {"case": case.name, "images": case.images, **figures}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("gtsrb", "planesnet", "camvid"):
        parser.add_argument(name, type=lambda text: Path(text).resolve(), help="the data set's folder")
    parser.add_argument("--release", type=lambda text: Path(text).resolve(), help="a checkout of version 0.2.0")
    parser.add_argument("--csv", type=Path, default=ROOT / "reports/published-speed/commands.csv")
    given = parser.parse_args()
    rows: list[dict] = list(csv.DictReader(given.csv.read_text("utf-8").splitlines())) if given.csv.exists() else []
    done = {(row["case"], int(row["images"])) for row in rows}
    with tempfile.TemporaryDirectory() as folder:
        measured(Case("preparing", 0, ["-c", PREPARE, str(given.gtsrb), str(EXAMPLES / "gtsrb-cnn")]), folder)
        for case in cases(given.gtsrb, given.planesnet, given.camvid, given.release):
            if (case.name, case.images) not in done:
                rows.append(measured(case, folder))
                print(rows[-1], flush=True)
                with given.csv.open("w", encoding="utf-8", newline="") as file:
                    writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
                    writer.writeheader()
                    writer.writerows(rows)


if __name__ == "__main__":
    main()
