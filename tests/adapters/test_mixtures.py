"""One linear model in random mixtures of the forms that users have. No wrong figure may be marked trusted."""

import keras
import numpy as np
import pytest
import tf_keras
from PIL import Image
from sklearn.linear_model import LogisticRegression

import tfp_robust
from pipelines import audit
from tests.adapters.linear_model import saved
from tfp_robust.errors import InputError

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5")]

NAMES = ["bus", "speed30", "speed100", "SUV"]
ORDERS = {"ours": [0, 1, 2, 3], "keras": [3, 0, 2, 1], "other": [1, 0, 2, 3]}
FEEDS = [
    {},
    {"input_range": (0, 255)},
    {"input_range": (-1, 1)},
    {"channels": "bgr"},
    {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)},
    {"input_range": (0, 255), "mean": (103.939, 116.779, 123.68), "channels": "bgr"},
    {"mean": (0.7, 0.2, 0.4), "std": (0.5, 0.1, 0.3)},
]
FORMS = ["callable", "object", "model.h5", "model.keras", "saved"]
EPSILON = 0.02
PLAN = {"epsilons": [EPSILON], "l2_epsilons": [], "steps": 6, "queries": 1, "perturbations": []}

RANDOM = np.random.default_rng(0)
LABELS = np.arange(120) % 4
COLOURS = np.array([[150, 110, 110], [110, 150, 110], [110, 110, 150], [100, 100, 100]])
PIXELS = (COLOURS[LABELS, None, None] + RANDOM.normal(0, 36, (120, 3, 3, 3))).clip(10, 245).astype(np.uint8)
FITTED = LogisticRegression(C=10).fit(PIXELS.reshape(120, -1) / 255, LABELS)


def closed_form():
    """The accuracy when clean, and when each rival gains epsilon times the L1 norm of the two weights' difference."""
    logits = FITTED.decision_function(PIXELS.reshape(120, -1) / 255)
    leads = logits[np.arange(120), LABELS, None] - logits
    norms = np.abs(FITTED.coef_[LABELS, None] - FITTED.coef_).sum(axis=2)
    return [100 * np.mean((leads >= epsilon * norms).all(axis=1)) for epsilon in (0, EPSILON)]


def trained_with(library, activation, order, input_range=(0, 1), mean=0, std=1, channels="rgb"):
    """The linear model as it would be after training with this preprocessing and class order."""
    weights = FITTED.coef_.T.reshape(9, 3, 4)[:, :: -1 if channels == "bgr" else 1, order]
    low, high = input_range
    gain, offset = (np.broadcast_to(value, 3)[:, None] / (high - low) for value in (std, np.subtract(mean, low)))
    model = library.Sequential(
        [library.Input((3, 3, 3)), library.layers.Flatten(), library.layers.Dense(4, activation)]
    )
    model.set_weights([(weights * gain).reshape(27, 4), FITTED.intercept_[order] + (weights * offset).sum(axis=(0, 1))])
    return model


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("images")
    for index, (pixels, label) in enumerate(zip(PIXELS, LABELS, strict=True)):
        (root / NAMES[label]).mkdir(exist_ok=True)
        Image.fromarray(pixels).save(root / NAMES[label] / f"{index}.png")
    return root


@pytest.mark.parametrize("seed", range(15))
def test_a_mixture_gets_the_closed_form_or_a_stop_that_names_the_cause(seed, folder, tmp_path):
    random = np.random.default_rng(seed)

    def pick(choices):
        return choices[random.integers(len(choices))]

    form, feed, order = FORMS[seed % len(FORMS)], FEEDS[seed % len(FEEDS)], pick(list(ORDERS))
    model = trained_with(
        pick([keras, tf_keras]), pick([None, "softmax", "log_softmax", "sigmoid"]), ORDERS[order], **feed
    )
    in_python, says_feed, says_order = form in ("callable", "object"), random.random() < 0.5, random.random() < 0.4
    options = dict(PLAN, **feed) if says_feed else dict(PLAN)
    if says_order:
        options["classes"] = ORDERS[order] if in_python else [NAMES[label] for label in ORDERS[order]]
    causes = []
    if feed and not says_feed:
        causes += ["--input-range", "--mean", "--channels"]
    if not says_order and (order == "other" or (order == "keras" and in_python)):
        causes += ["classes"]

    try:
        if in_python:
            rows = random.permutation(120)
            called = model if form == "object" else lambda images: model(images) * 1.0  # this hides Keras's logits
            result = tfp_robust.audit(called, PIXELS[rows], LABELS[rows], **options)
        else:
            path = saved(model, tmp_path / form)
            result = audit.run(model=path, dataset="folder", data=folder, out=tmp_path, **options)
    except InputError as error:
        assert any(cause in str(error) for cause in causes), error
    else:
        assert not causes
        assert result.trusted
        assert result.worst_case.accuracy.tolist() == pytest.approx(closed_form())
