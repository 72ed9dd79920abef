from importlib import import_module

import pytest


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("defenses --defenses magnet", "'magnet' is none of"),
        ("defenses --defenses vit+jpeg", "'vit' is none of"),
        ("defenses --epsilons 8", "8/255"),
        ("detectors --detectors lid", "'lid' is none of"),
        ("detectors --models cnn", "'cnn' is none of"),
        ("detectors --epsilons 0.1 0.2", "at most 1"),
        ("segmentation --dataset gtsrb", "choose from synthetic, camvid, folder"),
        ("segmentation --dataset camvid", "needs --data"),
        ("segmentation --dataset folder --data /nowhere", "needs --classes"),
        ("segmentation --dataset folder --data /nowhere --classes 3", "does not exist"),
        ("segmentation --data /nowhere", "add --dataset camvid"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(tmp_path, command, message):
    pipeline, *arguments = command.split()
    with pytest.raises(SystemExit, match=f"^error: .*{message}"):
        import_module(f"pipelines.{pipeline}").main([*arguments, "--out", str(tmp_path)])
    assert not list(tmp_path.iterdir())
