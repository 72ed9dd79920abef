"""Patches, targets, shadows and corruptions in an audit: the options, the figures and the files."""

import json
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image

import tfp_robust
from pipelines import audit
from tfp_robust.core.corruptions import corrupt
from tfp_robust.core.units import CORRUPTIONS
from tfp_robust.errors import InputError
from tfp_robust.studies.audit import examination
from tfp_robust.studies.audit.report import AuditReport
from tfp_robust.studies.audit.targets import map_attempts, scope_of
from tfp_robust.studies.audit.threat_settings import Threats

NUMBERS = [str(number) for number in range(43)]


def pairs_of(targets, names):
    return scope_of(Threats(targets=targets), names, (8, 8, 3), np.arange(len(names))).pairs


@pytest.mark.parametrize("spelled", ["stop:speed_50", "14:2", "Stop:Speed-50", (14, 2), [(14, 2)], {"stop": 2}])
def test_a_pair_is_read_however_it_is_written(spelled):
    assert pairs_of(spelled, NUMBERS) == [(14, 2)]


def test_a_name_outranks_a_number_and_may_hold_any_character():
    names = ["1", "0", "a:b", "no entry, trucks"]
    assert pairs_of(["0:1,a:b:3", "no entry, trucks:a:b"], names) == [(1, 0), (2, 3), (3, 2)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"targets": "3:eight"}, "'eight', which is no class"),
        ({"targets": "3:10"}, "a number from 0 to 9"),
        ({"targets": "3:3"}, "its own target"),
        ({"targets": "3"}, "neither SOURCE:TARGET"),
        ({"patch_sizes": [3, 9]}, "9x9 pixels is larger than the images, of 8x8"),
        ({"patch_sizes": 2.5}, "whole number"),
        ({"require": "targeted:8/255=50", "targets": "all"}, "needs a source and its target"),
        ({"require": "shadow:0.3=50"}, "one depth"),
    ],
)
def test_a_mistake_gets_one_line_before_any_attack(linear, options, message, monkeypatch):
    monkeypatch.delattr(examination, "evaluate")
    with pytest.raises(InputError, match=message) as caught:
        tfp_robust.audit(linear, linear.images, linear.labels, **options)
    assert "\n" not in str(caught.value)


def test_a_mistake_stops_a_study_before_it_trains(tmp_path):
    with pytest.raises(SystemExit, match="'stop', which is no class"):
        audit.main(["--targets", "stop:2", "--out", str(tmp_path)])
    assert not list(tmp_path.rglob("*.npz"))


def test_the_map_of_1000_classes_has_the_commonest():
    labels = np.r_[np.arange(1000), np.tile(np.arange(500, 520), 3)]
    rows = map_attempts(scope_of(Threats(targets="all"), list(map(str, range(1000))), (8, 8), labels), labels, 40)
    assert set(rows.source) == set(rows.target) == set(range(500, 520))
    assert len(rows) == 40 * 19


@pytest.fixture(scope="module")
def everything(binary, short, tmp_path_factory):
    """The requirements alone turn on a second patch, the shadow and the corruptions."""
    required = ["patch:2=100", "shadow=0", "fog:1=0", "targeted:0.04=0", "sticker:1=0"]
    options = short | {"patch_sizes": [1], "targets": ["0:1", "all"], "require": required, "save_images": True}
    result = tfp_robust.audit(binary, binary.images, binary.labels, **options)
    return AuditReport.read(result.write(tmp_path_factory.mktemp("threats")).parent)


def leads(binary, images=None):
    """Each image's lead of its true class, and that lead's gradient."""
    signs = 2 * binary.labels - 1
    found = signs * binary(binary.images if images is None else images).numpy()[:, 0]
    return found, signs[:, None, None, None] * binary.weights.reshape(8, 8, 3)


@pytest.mark.slow
def test_the_figures_are_the_closed_forms(binary, everything):
    lead, gradient = leads(binary)
    losses = np.maximum(gradient * binary.images, gradient * (binary.images - 1)).sum(axis=3)
    for side in (1, 2):
        most = np.lib.stride_tricks.sliding_window_view(losses, (side, side), (1, 2)).sum(axis=(3, 4)).max(axis=(1, 2))
        assert everything.accuracy("model", "worst-case-patch", side).value == pytest.approx(100 * np.mean(lead > most))
    for epsilon in (0.01, 0.04):
        held = (lead > epsilon * np.abs(binary.weights).sum())[binary.labels == 0]
        row = everything.where(condition="worst-case-targeted", epsilon=epsilon).iloc[0]
        assert (row.n, row.accuracy) == (len(held), pytest.approx(100 * held.mean()))
        cells = everything.targets.query("map and epsilon == @epsilon and source == 0")
        assert cells.reached.tolist() == [np.sum(~held)]
    assert everything.trusted


@pytest.mark.slow
def test_each_image_has_its_mean_and_its_worst_corruption(binary, everything):
    members = product(range(1, 6), CORRUPTIONS)
    changed = [np.stack([corrupt(image, kind, level) for image in binary.images]) for level, kind in members]
    right = np.reshape([leads(binary, images)[0] > 0 for images in changed], (5, len(CORRUPTIONS), -1))
    assert everything.images.corruption_mean.tolist() == pytest.approx(100 * right.mean(axis=(0, 1)))
    assert everything.where(condition="mean-corruption").accuracy.tolist() == pytest.approx(
        100 * right.mean(axis=(1, 2))
    )
    worst = right[:3].all(axis=(0, 1)) & (leads(binary)[0] > 0)
    assert everything.accuracy("model", "worst-case-corruption", 3).value == pytest.approx(100 * worst.mean())


@pytest.mark.slow
def test_the_gate_and_the_files_know_the_threats(binary, everything):
    folder = everything.folder
    summary = json.loads((folder / "summary.json").read_text())
    assert [each["holds"] for each in summary["requirements"]] == [False, True, True, True, True]
    stickers = pd.read_csv(folder / "stickers.csv").query("target == 1")
    assert (stickers.made_on + stickers.n == np.sum(binary.labels == 0)).all()
    assert [Image.open(folder / path).size for path in stickers.png] == [(1, 1), (2, 2)]
    saved = pd.read_csv(folder / "images.csv").dropna(subset="patch_png")
    files = np.stack([np.asarray(Image.open(folder / path)) for path in saved.patch_png]) / np.float32(255)
    assert ((binary(files).numpy()[:, 0] > 0) != saved.label).all()
    alarmed = set(everything.alarm.condition)
    assert {"worst-case-patch", "sticker", "worst-case-targeted", "worst-case-shadow", "mean-corruption"} <= alarmed


@pytest.mark.slow
def test_a_target_leaves_the_sticker_for_any_error_as_it_is(binary, short, everything):
    alone = tfp_robust.audit(binary, binary.images, binary.labels, **short | {"patch_sizes": [1, 2]})
    columns = ["epsilon", "n", "accuracy"]
    assert np.array_equal(*(each.where(condition="sticker")[columns] for each in (alone, everything)))
    assert everything.where(condition="targeted-sticker").epsilon.tolist() == [1, 2]
    with pytest.raises(InputError, match="needs a source and its target"):
        tfp_robust.audit(binary, binary.images, binary.labels, require="targeted-sticker:1=5")


def test_the_report_compiles(everything, compile_report):
    assert "nothing was printed or photographed" in " ".join(compile_report(everything.folder).split())


@pytest.mark.slow
def test_the_threats_leave_the_other_figures_alone_and_the_opening_names_them(binary, short, everything):
    plain = tfp_robust.audit(binary, binary.images, binary.labels, **short)
    assert plain.worst_case.equals(everything.worst_case)
    assert "Not tried: changes within L₂ (--l2-epsilons); patches (--patch-sizes)" in " ".join(str(plain).split())
    assert "Threats tried: changes within L∞; patches of 1\N{MULTIPLICATION SIGN}1 and" in " ".join(
        str(everything).split()
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["random", "black-box"])
def test_a_grey_model_that_is_random_or_has_no_gradients_meets_them_all(kind, short):
    """Class 1 is the brighter. A pixel moves the mean by less than 1/60, and the nearest images lie 0.005 off."""
    greys = np.r_[0.495, 0.505, np.linspace(0.1, 0.3, 6), np.linspace(0.7, 0.9, 6)]
    images, labels = np.ones((14, 6, 10), np.float32) * np.float32(greys)[:, None, None], (greys > 0.5).astype(int)

    def random(x):
        return (2000 * tf.reduce_mean(x, [1, 2]) - 1000 + 0.1 * tf.random.normal(tf.shape(x)[:1]))[:, None] * [0.0, 1.0]

    def black_box(x):
        return (2000 * np.asarray(x).mean(axis=(1, 2)) - 1000)[:, None] * np.float32([0, 1])

    options = short | {
        "patch_sizes": 1,
        "targets": "all",
        "epsilons": [0.01],
        "shadows": True,
        "corruptions": True,
        "queries": 8,
    }
    result = tfp_robust.audit(random if kind == "random" else black_box, images, labels, **options)
    assert bool(result.black_box) == (kind == "black-box")
    for condition in ("worst-case-patch", "worst-case-targeted-patch"):
        assert result.accuracy("model", condition, 1).value == pytest.approx(100 * 12 / 14)
    assert result.accuracy("model", "worst-case-shadow", 0.57).value == 50


@pytest.mark.slow
def test_a_studys_own_models_meet_the_threats(tiny_config, tmp_path):
    short = {
        "epsilons": 0.1,
        "l2_epsilons": "none",
        "steps": 2,
        "queries": 4,
        "attacks": "none",
        "perturbations": "none",
    }
    result = audit.run(tiny_config, out=tmp_path, models="cnn", patch_sizes=2, targets="3:8", **short)
    assert set(result.targets.model) == set(result.stickers.model) == {"cnn", "cnn-control"}
    assert (result.targets.n == 12).all()
    assert "cnn-control" in result.distrusted  # a study this small fails a check, and so is compared with nothing
    assert "Beside CNN control" not in (result.folder / "README.md").read_text()
    assert "Beside CNN control" in str(replace(result, records=[record | {"checks": []} for record in result.records]))
