"""The rows for each image and class, and the adversarial images as files."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import tfp_robust
from tfp_robust.core.threat import Threat
from tfp_robust.evaluation.eight_bit import on_grid
from tfp_robust.studies.reports import rebuild

BUDGETS = {"linf": np.array([0.5, 2, 4.9, 8]) / 255, "l2": np.array([0.05, 0.2])}
ORDERS = {"linf": np.inf, "l2": 2}
NAMES = ["=1+1", "$\\bad{$", "猫", *"defghij"]


@pytest.fixture(scope="module")
def pixels(linear):
    return np.rint(255 * linear.images).astype(np.uint8)


@pytest.fixture(scope="module")
def result(linear, pixels, short):
    budgets = {"epsilons": BUDGETS["linf"], "l2_epsilons": BUDGETS["l2"], "steps": 20}
    return tfp_robust.audit(linear, pixels, linear.labels, save_images=True, classes=NAMES, **short | budgets)


def distances(linear, pixels, norm):
    """From each image to each other class, `[n, classes]`: the lead over the dual norm of its gradient."""
    logits = linear(np.float32(pixels / 255)).numpy()
    leads = logits[np.arange(len(logits)), linear.labels, None] - logits
    duals = np.linalg.norm(
        linear.weights.T[linear.labels, :, None] - linear.weights, {"linf": 1, "l2": 2}[norm], axis=1
    )
    return np.divide(leads, duals, out=np.full(leads.shape, np.inf), where=duals > 0)


def first_above(nearest, budgets):
    return np.array([0, *budgets, np.nan])[np.searchsorted([0, *budgets], nearest)]


@pytest.mark.slow
@pytest.mark.parametrize("norm", BUDGETS)
def test_each_row_has_the_exact_breaking_budget_of_the_image_at_its_place(result, linear, pixels, norm):
    rows, exact = result.images, distances(linear, pixels, norm)
    assert (rows.image.tolist(), rows.label.tolist()) == (list(range(100)), linear.labels.tolist())
    np.testing.assert_array_equal(rows[f"{norm}_epsilon"], first_above(exact.min(axis=1), BUDGETS[norm]))
    broken = rows.dropna(subset=f"{norm}_epsilon")
    assert (exact[broken.image, broken[f"{norm}_wrong_label"].astype(int)] <= broken[f"{norm}_epsilon"]).all()


@pytest.mark.slow
def test_the_weakest_class_is_that_of_the_closed_form(result, linear, pixels):
    kept = pd.Series(distances(linear, pixels, "linf").min(axis=1) > 2 / 255).groupby(linear.labels).mean()
    ranked = result.ranked_classes("model")
    assert ranked.sort_values("label").accuracy.tolist() == pytest.approx(100 * kept)
    assert ranked.accuracy.iloc[0] == pytest.approx(100 * kept.min())
    assert f'weakest class of model is "{NAMES[ranked.label.iloc[0]]}"' in " ".join(str(result).split())


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
def test_files_are_within_budget_and_fool_the_model_after_a_rebuild(result, linear, pixels, tmp_path, compile_report):
    result.write(tmp_path)
    for file in tmp_path.glob("adversarial/*/*/*.png"):
        file.unlink()
    rebuild(tmp_path)
    rows = pd.read_csv(tmp_path / "images.csv")
    for norm, order in ORDERS.items():
        saved = rows.dropna(subset=f"{norm}_png")
        read = np.stack([Image.open(tmp_path / path) for path in saved[f"{norm}_png"]])
        changes = (read.astype(int) - pixels[saved.image]).reshape(len(read), -1) / 255
        assert (np.linalg.norm(changes, order, axis=1) <= saved[f"{norm}_png_epsilon"] + 1e-8).all()
        said = linear(np.float32(read / 255)).numpy().argmax(axis=1)
        assert (said == saved[f"{norm}_png_label"]).all()
        assert (said != saved.label).all()
    assert {"'=1+1", "猫"} < set(rows["class"])
    assert "adversarial" in compile_report(tmp_path).lower()


@pytest.mark.slow
def test_every_image_that_whole_levels_can_break_has_its_file(result, linear, pixels):
    nearest = distances(linear, pixels, "linf").min(axis=1)
    usable = np.floor(255 * BUDGETS["linf"] + 1e-9) / 255
    expected = np.array([np.nan, *BUDGETS["linf"], np.nan])[np.searchsorted([0, *usable], nearest)]
    np.testing.assert_array_equal(result.images.linf_png_epsilon, expected)
    larger = np.sum(expected > first_above(nearest, BUDGETS["linf"]))
    assert larger > 0
    assert f"{larger} only at a larger one" in " ".join(str(result).split())


@pytest.mark.slow
def test_grey_images_that_8_bits_cannot_break_are_counted_and_old_files_go(tmp_path):
    def model(images):
        return 200 * (tf.reduce_mean(images, axis=[1, 2]) - 127.6 / 255)

    images, plan = (
        np.uint8(np.ones((1, 4, 4)) * np.r_[120:136][:, None, None]),
        {"l2_epsilons": [], "perturbations": []},
    )
    for epsilon, files, sentence in (("2/255", 8, "4 have a file"), ("0.5/255", 0, "1 have none")):
        result = tfp_robust.audit(model, images, np.r_[120:136] > 127, epsilons=epsilon, save_images=True, **plan)
        assert sentence in result.write(tmp_path / "report").read_text("utf-8")
        assert [Image.open(file).mode for file in tmp_path.glob("report/adversarial/*/*/*")] == ["L"] * files


@given(st.integers(0, 1000), st.sampled_from(list(ORDERS)), st.floats(0.001, 0.5))
def test_rounding_never_leaves_the_budget_of_an_8_bit_image(seed, norm, epsilon):
    pixels = np.random.default_rng(seed).integers(0, 256, (3, 4, 4, 3))
    images, threat = np.float32(pixels / 255), Threat(norm=norm, epsilon=epsilon)
    changes = (on_grid(threat.random_start(images, seed), images, threat) - pixels).reshape(3, -1) / 255
    assert np.linalg.norm(changes, ORDERS[norm], axis=1).max() <= epsilon + 1e-6
