"""The physical regions, each against another library or against a candidate that breaks its rule."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path
from skimage import color

from tfp_robust.core import patches, shadows
from tfp_robust.core.corruptions import corrupt
from tfp_robust.core.threat import Threat
from tfp_robust.core.training_examples import training_examples
from tfp_robust.core.units import CORRUPTIONS, SEVERITIES, parse_threat
from tfp_robust.errors import InputError

SEEDS = st.integers(0, 2**31)
SHAPES = st.tuples(st.integers(2, 24), st.integers(2, 24), st.sampled_from([1, 3]))


def pictures(count, shape=(12, 16, 3), seed=0):
    return np.random.default_rng(seed).uniform(0.2, 0.8, (count, *shape)).astype(np.float32)


@pytest.mark.parametrize(
    ("text", "condition", "epsilon"),
    [
        ("linf:8/255", "worst-case", 8 / 255),
        ("L2:0.5", "worst-case-l2", 0.5),
        ("patch:5", "worst-case-patch", 5),
        ("shadow", "worst-case-shadow", 0.57),
        ("low-light:3", "corruption-low-light", 3),
        ("targeted:2/255", "worst-case-targeted", 2 / 255),
    ],
)
def test_a_threat_is_read_from_its_name(text, condition, epsilon):
    named = parse_threat(text)
    assert (named.condition, named.epsilon) == (condition, epsilon)
    assert parse_threat(str(named)) == named


@pytest.mark.parametrize(
    "text", ["", "hail:1", "linf", "linf:8", "linf:1/0", "linf:.1,.2", "patch:2.5", "patch:0", "patch:nan", "fog:6"]
)
def test_a_bad_name_is_refused_in_one_line(text):
    with pytest.raises(ValueError, match=r"^[^\n]+$"):
        parse_threat(text)


def test_a_patch_must_fit_the_shorter_side():
    Threat.parse("patch:12").check_fits((12, 16, 3))
    with pytest.raises(InputError, match="13x13 pixels is larger than the images, of 12x16"):
        Threat.parse("patch:13").check_fits((12, 16, 3))


@given(st.sampled_from(["patch:2", "shadow", "corruption:2", "rain:5"]), SHAPES, SEEDS)
def test_a_random_member_passes_the_check(name, shape, seed):
    images, threat = pictures(3, shape, seed).round(1) * 2 % 1, Threat.parse(name)  # some pixels are black
    changed = threat.random_start(images, seed)
    threat.check(changed, images)
    assert changed.dtype == np.float32


def _marked(*pixels):
    mask = np.zeros((12, 16, 1), bool)
    for pixel in pixels:
        mask[pixel] = True
    return mask


@pytest.mark.parametrize(
    ("name", "cheat"),
    [
        ("patch:3", lambda x: np.where(_marked((0, 0), (0, 3)), 1, x)),
        ("patch:3", lambda x: np.where(_marked((8, 5), (11, 5)), x + 1e-6, x)),
        ("shadow", lambda x: np.where(_marked(np.s_[:4]), shadows.darkened(x, 0.6), x)),
        ("shadow", lambda x: np.where(_marked(np.s_[:2], np.s_[5:7]), shadows.darkened(x, 0.57), x)),
        ("shadow", lambda x: np.where(_marked(np.s_[:2], np.s_[:, :2]), shadows.darkened(x, 0.57), x)),
        ("fog:3", lambda x: corrupt(x[0], "fog", 4)[None]),
        ("fog:3", lambda x: corrupt(x[0], "blur", 3)[None]),
    ],
)
def test_a_candidate_outside_its_region_is_refused(name, cheat):
    images = pictures(1)
    with pytest.raises(ValueError, match="outside the region"):
        Threat.parse(name).check(cheat(images), images)


@pytest.mark.filterwarnings("ignore:Conversion from CIE-LAB")
def test_a_shadow_scales_the_lightness_as_scikit_image_does():
    images = np.random.default_rng(0).random((2, 8, 8, 3), np.float32)
    assert shadows.darkened(images, 0.57) == pytest.approx(
        color.lab2rgb(color.rgb2lab(images) * [0.43, 1, 1]), abs=2e-3
    )
    grey = images[..., :1]
    assert shadows.darkened(grey, 0.57) == pytest.approx(shadows.darkened(grey.repeat(3, 3), 0.57)[..., :1], abs=1e-3)


@given(SHAPES, SEEDS)
def test_a_triangle_covers_the_pixels_that_matplotlib_finds_in_it(shape, seed):
    triangle = shadows.random_triangles(np.random.default_rng(seed), 1)
    centres = (np.moveaxis(np.indices(shape[:2]), 0, -1) + 0.5) / shape[:2]
    inside = Path(triangle[0]).contains_points(centres.reshape(-1, 2))
    assert (
        shadows.cast(np.zeros((1, *shape)), np.ones((1, *shape)), triangle)[..., 0].ravel().tolist() == inside.tolist()
    )


@pytest.mark.parametrize("kind", CORRUPTIONS)
def test_a_corruption_grows_with_its_severity_and_suits_any_size(kind):
    """The same scene at 32 and at 128 pixels changes about as much."""

    def changes(side):
        rows, columns = np.indices((side, side)) / side
        scenes = [np.dstack([0.5 + 0.4 * np.sin(12 * rows + i) * np.cos(9 * columns)] * 3) for i in range(6)]
        scenes = np.float32(scenes)
        return np.array([np.mean([np.abs(corrupt(x, kind, s) - x).mean() for x in scenes]) for s in SEVERITIES])

    small, large = changes(32), changes(128)
    assert small[0] > 0
    assert np.all(np.diff(small) > 0)
    assert 0.5 < large[2] / small[2] < 2


@pytest.mark.parametrize("name", ["patch:3", "shadow", "corruption:3"])
def test_training_examples_are_allowed_and_beat_random_ones(name):
    images, threat = pictures(32), Threat.parse(name)
    weights = np.random.default_rng(1).standard_normal(images.shape[1:]).astype(np.float32)

    def loss(changed):
        return (changed * weights).sum(axis=(1, 2, 3))

    made = training_examples(
        threat, images, loss=loss, gradient=lambda x: np.broadcast_to(weights, x.shape), steps=4, seed=0
    )
    threat.check(made, images)
    assert loss(made).mean() > loss(threat.random_start(images, 0)).mean() + 1


def test_a_patchs_linear_gain_is_what_its_best_content_gives():
    images, weights = pictures(1), pictures(1, seed=1) - 0.5
    gains = patches.linear_gains(images, weights, 3)
    for top, left in np.ndindex(10, 14):
        square = np.s_[0, top : top + 3, left : left + 3]
        best = np.maximum(weights[square], 0).sum() - (weights * images)[square].sum()
        assert gains[0, top, left] == pytest.approx(best, abs=1e-5)
