"""Several models in one audit."""

import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import tfp_robust
from pipelines import audit
from tfp_robust.adapters.feed import Feed
from tfp_robust.errors import InputError
from tfp_robust.evaluation import judging
from tfp_robust.studies.audit.entries import entries

LEVELS = np.r_[80:126:5, 130:176:5]
IMAGES, LABELS = np.uint8(np.ones((1, 4, 4, 3)) * LEVELS[:, None, None, None]), LEVELS > 128
PLAN = {"epsilons": [0.1], "l2_epsilons": [], "steps": 5, "queries": 20, "perturbations": []}


def names(given, **more):
    return [entry.name for entry in entries(given, Feed(), {}, **more)]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("old.keras new.onnx phone.tflite", "old new phone"),
        ("net.keras net.onnx other.h5", "net-keras net-onnx other"),
        ("v1/net.keras v2/net.keras", "v1-net v2-net"),
        ("net.keras net.keras", "net-1 net-2"),
    ],
)
def test_a_model_is_named_by_its_stem_and_by_more_where_stems_are_equal(tmp_path, files, expected):
    paths = [tmp_path / file for file in files.split()]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    assert names(paths) == expected.split()


@given(st.lists(st.sampled_from(["a", "A", "a-1", "a-2", "a-1-1", "b" * 40, "b" * 41]), min_size=1, max_size=8))
def test_names_always_differ(stems):
    assert len({name.lower() for name in names([Path(f"{stem}.keras") for stem in stems])}) == len(stems)


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ([], {}, "1 to 32 models"),
        (["a.h5"], {"ensemble": True}, "two or more"),
        ({"a": "a.h5", "A": "b.h5"}, {}, "differ in more than case"),
        (["a.h5", "b.h5"], {"name": "c"}, "dictionary"),
        (["a.h5", "b.h5"], {"feeding": {"c": {}}}, "names no model: they are called a, b"),
        (["a.h5", "b.h5"], {"feeding": {"b": {"range": 1}}}, "unknown setting 'feeding.b.range'"),
        (["a.h5", "b.h5"], {"feeding": {"b": 1}}, "a table of options"),
        (["a.h5", {"path": "b.h5"}], {}, 'under "model"'),
    ],
)
def test_a_mistake_in_the_list_of_models_gets_one_line(models, options, message):
    with pytest.raises(InputError, match=message):
        tfp_robust.audit(models, IMAGES, LABELS, **options)


def test_a_dictionary_in_a_models_place_holds_its_own_feeding():
    first, second = entries(["a.h5", {"model": "b.h5", "channels": "bgr"}], Feed(mean=0.5), {})
    assert (first.feed, second.feed) == (Feed(mean=0.5), Feed(mean=0.5, channels="bgr"))
    assert (second.name, second.model) == ("b", "b.h5")


def brightness(boundary, *, side=4, white=1, flipped=False):
    """Says "light" above the grey level `boundary`, of 255."""
    layers = keras.layers
    model = keras.Sequential([keras.Input((side, side, 3)), layers.GlobalAveragePooling2D(), layers.Dense(2)])
    weights, bias = np.float32([[0, 20 / white]] * 3), np.float32([0, -60 * boundary / 255])
    model.set_weights([weights[:, ::-1], bias[::-1]] if flipped else [weights, bias])
    return model


def survivors(boundary, epsilon):
    return np.where(LABELS, LEVELS - boundary, boundary - LEVELS) > 255 * epsilon


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for level, image, label in zip(LEVELS, IMAGES, LABELS, strict=True):
        (folder := Path("images", "light" if label else "dark")).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{level}.png")
    brightness(127.5).save("old.keras")
    brightness(138, side=6, white=255, flipped=True).save("new.keras")
    return lambda **options: audit.run(dataset="folder", data="images", **PLAN | options)


@pytest.mark.slow
def test_models_of_other_sizes_feedings_and_class_orders_are_paired_image_by_image(run, monkeypatch, compile_report):
    run(model="old.keras")
    attacked, original = [], judging._Attacker.run
    monkeypatch.setattr(judging._Attacker, "run", lambda *given: attacked.append(1) or original(*given))
    own = {"input_range": (0, 255), "classes": ["light", "dark"], "trust_feeding": True}
    with pytest.raises(InputError, match=r"^old: the model takes images of 4x4, not 6x6.*\[feeding\.old\]"):
        run(model=["new.keras", "old.keras"], feeding={"new": own}, image_size=6)
    result = run(model=["old.keras", "new.keras"], feeding={"new": own})
    assert len(attacked) == 1
    for row, epsilon in zip(result.differences.itertuples(), (0, 0.1), strict=True):
        old, new = survivors(127.5, epsilon), survivors(138, epsilon)
        assert (row.model, row.over, row.gained, row.lost) == ("new", "old", sum(new & ~old), sum(old & ~new))
        assert row.difference == pytest.approx(100 * (new.mean() - old.mean()))
    again = audit.settings_of(result.folder / "settings.toml", model=["old.keras", "new.keras"])
    assert again.feeding["new"]["input_range"] == [0, 255]
    assert "images of different sizes" in " ".join(compile_report(result.folder).split())


@pytest.mark.slow
def test_files_make_one_ensemble_in_which_each_has_its_own_feeding(run):
    """Two equally steep models agree on the middle between their boundaries."""
    brightness(147.5, white=255).save("bytes.keras")
    feeding = {"bytes": {"input_range": (0, 255)}}
    result = run(model=["old.keras", "bytes.keras"], ensemble=True, feeding=feeding, trust_feeding=True)
    assert list(result.models) == ["ensemble"]
    assert result.worst_case.accuracy.tolist() == pytest.approx([100 * survivors(137.5, e).mean() for e in (0, 0.1)])


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_model_that_only_answers_queries_is_called_black_box_everywhere_and_meets_transfer(tmp_path):
    def answers(images):
        return 60 * (np.asarray(images).mean(axis=(1, 2, 3)) - 0.5)

    def gradients(images):
        return 60 * (tf.reduce_mean(images, axis=[1, 2, 3]) - 0.5)

    models, feeding = {"open": gradients, "served": answers}, {"served": {"surrogate": gradients}}
    result = tfp_robust.audit(models, IMAGES, LABELS, feeding=feeding, require="linf:0.1=50", **PLAN)
    assert [model["black_box"] for model in result.summary["models"]] == [False, True]
    assert result.where(condition="transfer")[["model", "accuracy"]].to_numpy().tolist() == [["served", 50]]
    assert result.where(condition="apgd-ce").model.tolist() == ["open"]
    assert "served (black-box): linf:0.1 is 50.00" in str(result)
    assert "| served |" not in result.write(tmp_path).read_text("utf-8")
    for name in ("results", "images", "classes"):
        rows = pd.read_csv(tmp_path / f"{name}.csv")
        assert rows.black_box.tolist() == (rows.model == "served").tolist()


def test_a_surrogate_also_attacks_a_black_box_model_in_l2():
    weights = np.float32(np.random.default_rng(0).choice([-1, 1], (192, 1)))
    images, labels = np.full((4, 8, 8, 3), 0.5, np.float32), np.zeros(4, int)

    def known(x):
        return tf.pad((tf.reshape(x, [-1, 192]) - 0.5) @ weights - 0.8 * 192**0.5 * 0.5, [[0, 0], [1, 0]])

    short = {"epsilons": "1/255", "l2_epsilons": 0.5, "queries": 1, "perturbations": (), "trust_feeding": True}
    results = (
        tfp_robust.audit(lambda x: known(x).numpy(), images, labels, surrogate=other, **short)
        for other in (None, known)
    )
    assert [result.rows.query("condition == 'worst-case-l2'").accuracy.min() for result in results] == [100, 0]


def test_a_model_that_exits_does_not_pass_for_an_audit():
    with pytest.raises(InputError, match="SystemExit"):
        tfp_robust.audit(lambda x: sys.exit(0), np.zeros((2, 4, 4, 3)), [0, 1])


def test_the_printed_summary_has_both_norms_and_a_clear_difference_at_any_budget():
    """The two models agree on every image until the budget reaches the second one's boundary."""
    levels = np.repeat([60, 180], 20)
    images, labels = np.uint8(np.ones((1, 4, 4, 3)) * levels[:, None, None, None]), levels > 128
    chosen = PLAN | {"epsilons": [2 / 255, 8 / 255, 0.15], "l2_epsilons": [0.5]}
    printed = str(tfp_robust.audit({"old": brightness(120), "new": brightness(160)}, images, labels, **chosen))
    assert "Worst-case accuracy (%) in L₂" in printed
    assert "holds zero. The largest clear difference is \N{MINUS SIGN}50.0" in " ".join(printed.split())
