import shutil

import numpy as np
import pandas as pd
import pytest

from pipelines import benchmark
from tfp_robust.studies.benchmark.race import Race, Side, hold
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
    race = Race(side(OURS, iter([1, 2, 2, 1])), peers, lambda images, labels, results: results.mean())
    timings = hold(race, np.zeros(8), np.arange(8), 3, clock=lambda: now[0])
    assert order[8:14] == [OURS, "lucky", "fast", "fast", "lucky", OURS]
    assert [(row["n"], row["ms"]) for row in timings if row["library"] == "slow"] == [(2, 9000)]
    row = Benchmark(tmp_path, {}, [{"task": "cw", "timings": timings}]).rows.iloc[0]
    assert (row.peer, row.peer_quality) == ("fast", 3.5)
    assert [row.ratio, row.ratio_min, row.ratio_max] == pytest.approx([3, 3, 25])


def test_every_task_runs_beside_its_peers_and_is_not_timed_twice(study, tiny_config, tmp_path, compile_report):
    out, config = shutil.copytree(study, tmp_path / "out"), tmp_path / "benchmark.toml"
    kept = [line for line in tiny_config.read_text().splitlines() if not line.startswith(("models", "draws"))]
    config.write_text("\n".join(kept).replace("pgd = {steps = 3}", "pgd = {steps = 20}"))
    folder = benchmark.run(config, out=out, runs=1).folder
    rows = pd.read_csv(folder / "results.csv").set_index("task")
    assert list(rows.index) == list(TASKS)
    np.testing.assert_allclose(rows.ratio, rows.peer_ms / rows.ours_ms, rtol=1e-6)
    assert set(pd.read_csv(folder / "timings.csv").library) >= {"CleverHans", "Foolbox", "ART", "TFP"}
    assert rows.ours_quality["pgd-verdict"] <= rows.peer_quality["pgd-verdict"] + 10  # any of our steps may break one
    for task, tolerance in {"pgd-fixed": 20, "bnn-predict": 5, "fbnn-train": 0.2}.items():
        assert rows.ours_quality[task] == pytest.approx(rows.peer_quality[task], abs=tolerance)
    assert "Fastest peer" in compile_report(folder)
    again = benchmark.run(folder / "settings.toml", out=out, name="tiny").rows
    np.testing.assert_allclose(again.ratio, rows.ratio, rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [('tasks = ["jsma"]', "'jsma' is none of"), ("tasks = []", "'tasks'"), ("workers = 2", "does not go with")],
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
