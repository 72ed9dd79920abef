"""Users' own attacks and perturbations in the Python calls, and users' models in `craft` and `survivors`."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfp_robust import attacks, audit, catalog, defenses, score_segmenter
from tfp_robust.errors import InputError
from tfp_robust.evaluation import craft, survivors

GREYS = np.linspace(0.305, 0.695, 40, dtype=np.float32)
IMAGES, LABELS = np.ones((40, 4, 4, 3), np.float32) * GREYS[:, None, None, None], (GREYS > 0.5).astype(int)
SHORT = {"epsilons": [0.1], "l2_epsilons": [], "steps": 2, "queries": 2, "perturbations": []}


def brightness(images):
    """Right on all 40 images. Ten on each side lie within 0.1 of its boundary."""
    return 40 * (tf.reduce_mean(images, axis=[1, 2, 3])[:, None] - 0.5) * [0.0, 1.0]


class Darken(attacks.Attack):
    def __call__(self, predictor, images, labels, threat, *, seed=0):
        images -= threat.epsilon
        return images.clip(0, 1)


class Broken(attacks.Attack):
    def __init__(self, change):
        self.change = change

    def __call__(self, predictor, images, labels, threat, *, seed=0):
        return self.change(images)


@pytest.mark.slow
def test_extra_attacks_and_perturbations_get_their_known_accuracy(tmp_path):
    def negative(images, rng):
        return 1 - images

    chosen = SHORT | {"attacks": [Darken(), "fgsm"], "perturbations": [negative], "l2_epsilons": [0.1 * 48**0.5]}
    result = audit(brightness, IMAGES, LABELS, **chosen)
    found = result.rows.assign(name=result.rows.condition.str.extract(r"(Darken|negative|fgsm|clean)"))
    assert found.query("name == 'Darken'").accuracy.tolist()[0] == 75
    assert found.query("name == 'Darken'").l2_max.max() <= 0.1 * 48**0.5 + 1e-4
    assert found.query("name == 'fgsm'").accuracy.tolist() == [50, 50]
    assert found.query("name == 'negative' and strength == 1").accuracy.item() == 0
    assert found.query("name == 'clean'").accuracy.item() == 100
    assert "pgd" not in set(found.condition)
    assert "Darken |" in result.write(tmp_path).read_text()


@pytest.mark.slow
def test_a_built_in_attack_is_transferred_where_there_is_a_model_to_make_it_on():
    result = audit(brightness, IMAGES, LABELS, attacks=[Darken, "fgsm"], surrogate=brightness, **SHORT)
    sources = result.rows.groupby("condition").source.first()
    assert sources[["pgd", "fgsm", catalog.name_of(Darken)]].tolist() == ["surrogate", "surrogate", "model"]


@pytest.mark.slow
def test_every_built_in_attack_runs_on_the_model_itself_in_both_norms():
    chosen = SHORT | {"attacks": list(catalog.ATTACKS), "l2_epsilons": [0.5]}
    ran = set(audit(brightness, IMAGES[17:23], LABELS[17:23], **chosen).rows.condition)
    assert ran >= {f"{name}-l2" for name in catalog.ATTACKS if name not in catalog.TRANSFERRED}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda images: 0 * images, "past the budget"),
        (lambda images: images[:, 1:], "have the shape"),
        (lambda images: np.nan * images, r"leave \[0, 1\]"),
        (lambda images: images.missing, "AttributeError"),
    ],
)
def test_an_attack_that_breaks_its_threat_is_named_in_one_line(change, message):
    with pytest.raises(InputError, match=rf"^the attack .*:Broken[^\n]*{message}[^\n]*$"):
        audit(brightness, IMAGES, LABELS, attacks=[Broken(change)], **SHORT)


@pytest.mark.slow
def test_a_segmenter_takes_an_own_attack_and_every_option_of_the_feed():
    def segmenter(frames):
        return 10 * tf.reduce_mean(frames, axis=-1, keepdims=True) * [0.0, 1.0]

    frames = np.tile(np.float32([0.2, 0.45, 0.55, 0.8]).repeat(2)[:, None], (2, 8, 1, 3))
    chosen = {"attacks": [Darken], "epsilons": [0.1], "steps": 2, "mean": 0.5, "std": 0.25, "image_size": (4, 8)}
    result = score_segmenter(segmenter, frames, frames[..., 0] > 0.5, **chosen)
    assert result.where(condition=catalog.name_of(Darken)).miou.item() == pytest.approx(100 * (2 / 3 + 1 / 2) / 2)
    assert result.records[0]["audited"]["Image size"].startswith("4x8")
    assert "less 0.5; divided by 0.25" in " ".join(str(result).split())


@pytest.mark.slow
@pytest.mark.parametrize("form", ["file", "defended"])
def test_craft_and_survivors_take_any_model_that_an_audit_takes(form, tmp_path):
    model, feed = defenses.Grayscale().wrap(brightness), {}
    if form == "file":
        network = keras.Sequential([keras.Input((4, 4, 3)), keras.layers.Flatten(), keras.layers.Dense(1, "sigmoid")])
        network.set_weights([np.full((48, 1), 40 / 48 / 255), np.float32([-20])])
        model, feed = tmp_path / "model.keras", {"input_range": (0, 255)}
        network.save(model)
    threat = attacks.Threat(epsilon=0.1)
    made = craft(attacks.FGSM(), model, IMAGES, LABELS, threat, **feed).images
    np.testing.assert_allclose(made.mean(axis=(1, 2, 3)), GREYS + np.where(LABELS, -0.1, 0.1), atol=1e-6)
    (left,) = survivors(attacks.FGSM(), model, IMAGES, LABELS, [threat], **feed)
    assert left.tolist() == (np.abs(GREYS - 0.5) > 0.1).tolist()
