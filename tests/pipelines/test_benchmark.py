import shutil

import numpy as np
import pandas as pd
import pytest

from pipelines import benchmark
from tfp_robust.core import precision
from tfp_robust.data import to_unit
from tfp_robust.studies.benchmark import settings
from tfp_robust.studies.benchmark.race import LongRace, Race, Side
from tfp_robust.studies.benchmark.results import Benchmark
from tfp_robust.studies.benchmark.task_list import OURS, TASKS


def test_sides_take_turns_after_a_trial_and_the_ratio_is_against_the_fastest_peer(tmp_path):
    now, order = [0.0], []

    def side(library, seconds, **more):
        def run(images, labels):
            now[0] += len(images) * (next(seconds) if library in order else 100)  # the first call compiles
            order.append(library)
            return labels

        return Side(library, "", run, **more)

    peers = [
        side("slow", iter([9]), share=0.25),
        side("lucky", iter([4.0, 7, 7, 7])),
        side("fast", iter([4.4, 6, 50, 4])),
    ]
    race = Race({"cw": side(OURS, iter([1, 2, 2, 1]))}, peers, lambda images, labels, results: results.mean())
    timings = race.hold(["cw"], np.zeros(8), np.arange(8), 3, clock=lambda: now[0])["cw"]
    assert order[8:14] == [OURS, "lucky", "fast", "fast", "lucky", OURS]
    assert [(row["n"], row["ms"]) for row in timings if row["library"] == "slow"] == [(2, 9000)]
    row = Benchmark(tmp_path, {}, [{"task": "cw", "timings": timings}]).rows.iloc[0]
    assert (row.peer, row.peer_quality) == ("fast", 3.5)
    assert [row.ratio, row.ratio_min, row.ratio_max] == pytest.approx([3, 3, 25])


class Clock:
    """Stands still, but for sides that each take a fixed time."""

    def __init__(self):
        self.now, self.order = 0.0, []

    def __call__(self):
        return self.now

    def side(self, library, setup, seconds, result=lambda images: images):
        def run(images, labels):
            self.now += seconds
            self.order.append(setup)
            return result(images)

        return Side(library, setup, run)


def rows_of(timings):
    records = [{"task": task, "timings": rows} for task, rows in timings.items()]
    return Benchmark(None, {}, records).rows.set_index("task")


def test_a_task_and_its_bfloat16_twin_share_the_timings_of_the_peer():
    clock = Clock()
    ours = {"cw": clock.side(OURS, "float32", 3), "cw-bfloat16": clock.side(OURS, "bfloat16", 2)}
    race = Race(ours, [clock.side("peer", "peer", 6)], lambda *_: 0.0)
    rows = rows_of(race.hold(ours, np.zeros(4), np.zeros(4), 2, clock=clock))
    assert rows.ratio.to_dict() == {"cw": 2, "cw-bfloat16": 3}
    assert clock.order[6:] == ["float32", "bfloat16", "peer", "peer", "bfloat16", "float32"]


@pytest.mark.parametrize("tasks", [["audit-standard", "audit-apgd"], ["audit-standard"], ["audit-apgd"]])
def test_a_slow_peer_runs_once_between_our_runs_and_its_stages_add_up(tasks):
    clock = Clock()
    stages = {
        "audit-apgd": clock.side("peer", "first", 10, lambda images: images + 1),
        "audit-standard": clock.side("peer", "second", 50, lambda images: images * 7),
    }
    ours = clock.side(OURS, "ours", 2, lambda images: np.arange(4) < 3)
    race = LongRace(ours, stages, lambda images, labels, made: made.mean())
    rows = rows_of(race.hold(tasks, np.zeros(4), np.zeros(4), 3, clock=clock))
    expected = {"audit-apgd": [5, 5, 75, 1], "audit-standard": [30, 30, 75, 7]}
    for task in tasks:
        assert list(rows.loc[task, ["ratio", "ratio_max", "ours_quality", "peer_quality"]]) == expected[task]
    middle = ["first", "second"] if "audit-standard" in tasks else ["first"]
    assert clock.order == ["ours", "ours", *middle, "ours", "ours"]


@pytest.fixture
def without_autoattack(monkeypatch):
    monkeypatch.setattr(settings, "find_spec", lambda name: None)


@pytest.fixture
def out(study, tmp_path):
    return shutil.copytree(study, tmp_path / "out")


@pytest.fixture
def config(tiny_config, tmp_path):
    kept = [line for line in tiny_config.read_text().splitlines() if not line.startswith(("models", "draws"))]
    (tmp_path / "benchmark.toml").write_text("\n".join(kept).replace("pgd = {steps = 3}", "pgd = {steps = 20}"))
    return tmp_path / "benchmark.toml"


@pytest.mark.slow
@pytest.mark.usefixtures("without_autoattack")
def test_every_task_runs_beside_its_peers_and_is_not_timed_twice(out, config, compile_report):
    folder = benchmark.run(config, out=out, runs=1, tasks=settings.installed_tasks()).folder
    rows = pd.read_csv(folder / "results.csv").set_index("task")
    plain = [name for name, task in TASKS.items() if not task.autoattack]
    assert list(rows.index) == [name for name in plain if precision.has_bfloat16() or not TASKS[name].bfloat16]
    for twin in rows.index[rows.index.str.endswith("-bfloat16")]:
        assert rows.peer_ms[twin] == rows.peer_ms[TASKS[twin].joins]
    np.testing.assert_allclose(rows.ratio, rows.peer_ms / rows.ours_ms, rtol=1e-6)
    assert set(pd.read_csv(folder / "timings.csv").library) >= {"CleverHans", "Foolbox", "ART", "TFP"}
    assert rows.ours_quality["pgd-verdict"] <= rows.peer_quality["pgd-verdict"] + 10  # any of our steps may break one
    for task, tolerance in {"pgd-fixed": 20, "bnn-predict": 5, "fbnn-train": 0.2}.items():
        alike = rows[rows.index.str.startswith(task)]
        np.testing.assert_allclose(alike.ours_quality, alike.peer_quality, atol=tolerance)
    assert "Fastest peer" in compile_report(folder)
    again = benchmark.run(folder / "settings.toml", out=out, name="tiny").rows
    np.testing.assert_allclose(again.ratio, rows.ratio, rtol=1e-6)


@pytest.mark.slow
def test_bfloat16_is_left_out_on_a_processor_without_it(out, config, monkeypatch, capsys):
    monkeypatch.setattr(precision, "has_bfloat16", lambda: False)
    report = benchmark.run(config, out=out, runs=1, tasks=["bnn-predict", "cw-bfloat16"])
    assert list(report.rows.task) == ["bnn-predict"]
    assert "rules out cw-bfloat16" in capsys.readouterr().err
    assert "cw-bfloat16:" not in (report.folder / "README.md").read_text("utf-8")
    with pytest.raises(SystemExit, match=r"^error: .*rules out cw-bfloat16"):
        benchmark.main(["--config", str(config), "--out", str(out), "--tasks", "cw-bfloat16"])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["cnn", "bnn-flipout"])
def test_the_pytorch_copy_has_our_logits_and_a_wrong_one_is_refused(trained, digits, kind):
    pytest.importorskip("torch")
    from tfp_robust.studies.benchmark.pytorch import TorchVGG, check_copy

    model, images = trained(kind)[0], to_unit(digits.test.images[:4])
    copy = TorchVGG(model.network, 10)
    check_copy(copy, model.predictor(draws=10), images)
    mean, scale, bias = copy.head[-1]
    copy.head[-1] = mean, scale, bias + 0.1
    with pytest.raises(ValueError, match="does not give the model's logits"):
        check_copy(copy, model.predictor(draws=10), images)


@pytest.mark.slow
def test_whole_audits_race_autoattack(trained, config, tmp_path, monkeypatch, compile_report):
    pytest.importorskip("pyautoattack")
    from tfp_robust.studies.benchmark import autoattack

    def shortened(*arguments, whole=autoattack.autoattack):
        attack = whole(*arguments)
        attack.apgd.n_iter = attack.apgd_targeted.n_iter = attack.fab.n_iter = attack.square.n_queries = 10
        return attack

    monkeypatch.setattr(autoattack, "autoattack", shortened)
    trained("cnn")[0].save(tmp_path / "digits-cnn-adv")
    trained("bnn-flipout")[0].save(tmp_path / "digits-bnn-flipout")
    tasks = [name for name, task in TASKS.items() if task.autoattack]
    report = benchmark.run(config, out=tmp_path / "out", examples=tmp_path, runs=1, tasks=tasks)
    rows = report.rows.set_index("task")
    assert list(rows.index) == tasks
    assert rows.ours_quality["audit-standard"] <= rows.peer_quality["audit-standard"] <= rows.peer_quality["audit-apgd"]
    assert rows.ours_quality["audit-rand"] == pytest.approx(rows.peer_quality["audit-rand"], abs=20)
    assert "AutoAttack runs once" in " ".join(compile_report(report.folder).split())


@pytest.mark.usefixtures("without_autoattack")
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('tasks = ["jsma"]', "'jsma' is none of"),
        ("tasks = []", "'tasks'"),
        ("workers = 2", "does not go with"),
        ('tasks = ["cw", "audit-rand"]', "audit-rand needs AutoAttack: .*pip install"),
    ],
)
def test_bad_settings_get_one_line(tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(SystemExit, match=f"^error: .*{message}"):
        benchmark.main(["--config", str(tmp_path / "bad.toml"), "--out", str(tmp_path / "out")])
    assert not (tmp_path / "out").exists()


def test_an_example_for_other_images_is_refused(root, tmp_path):
    shutil.copytree(root / "saved_models/examples/gtsrb-cnn", tmp_path / "digits-cnn")
    with pytest.raises(SystemExit, match="is for other classes"):
        benchmark.main(["--examples", str(tmp_path), "--out", str(tmp_path / "out")])
