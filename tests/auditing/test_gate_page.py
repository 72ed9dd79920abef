"""The examples of docs/gate.md, on the files that they name."""

import json
import re
import shlex
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from markdown_it import MarkdownIt
from PIL import Image

from pipelines import audit

pytestmark = pytest.mark.slow

BLOCKS = MarkdownIt().parse((Path(__file__).parents[2] / "docs/gate.md").read_text("utf-8"))
WEIGHTS = np.float32([[-20, 20], [20, -20], [0, 0]])
"""A sign is "stop" if it is more red than green."""


def blocks(language):
    return [block.content for block in BLOCKS if block.info == language]


def commands(text):
    return list(map(shlex.split, re.findall(r"python -m pipelines\.audit (.*)", text.replace("\\\n", ""))))


FIRST, *OTHERS = (arguments for block in BLOCKS if block.type == "code_block" for arguments in commands(block.content))


def keras_model(white):
    model = keras.Sequential([keras.Input((4, 4, 3)), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2)])
    model.set_weights([WEIGHTS / white, np.zeros(2)])
    return model


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, channel in (("stop", 0), ("go", 1)):
        Path("signs", name).mkdir(parents=True)
        for index in range(10):
            pixels = np.full((4, 4, 3), 90, np.uint8) + (20 + 3 * index) * np.eye(3, dtype=np.uint8)[channel]
            Image.fromarray(pixels).save(f"signs/{name}/{index:03}.png")
    keras_model(1).save("old.keras")
    keras_model(255).save("bytes.keras")
    Path("audit.toml").write_text(*blocks("toml"))


def verdict(study="folder-quick"):
    summary = json.loads(Path("reports", study, "audit/summary.json").read_text())
    return summary["passed"], [model["name"] for model in summary["models"]]


def test_the_first_command_and_the_ci_job_gate_three_frameworks(files):
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    pytest.importorskip("ai_edge_litert")
    graph = """<ir_version: 8, opset_import: ["" : 13]> signs (float[N, 4, 4, 3] x) => (float[N, 2] y) {
        means = ReduceMean<axes = [1, 2], keepdims = 0>(x)
        y = MatMul(means, weights)
    }"""
    model = onnx.parser.parse_model(graph)
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "weights"))
    onnx.save(model, "new.onnx")
    function = tf.function(lambda x: tf.reduce_mean(x, [1, 2]) @ WEIGHTS).get_concrete_function(tf.zeros([1, 4, 4, 3]))
    Path("phone.tflite").write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([function]).convert())

    audit.main(FIRST)
    assert verdict() == (True, ["old", "new", "phone"])
    (job,) = commands(re.sub(r"\n +(?=--)", " ", *blocks("yaml")))
    shutil.copytree("reports/folder-quick", "reports/release")  # so that the attacks need not run again
    with pytest.raises(SystemExit, match=r"^3$"):
        audit.main([*job, "--lower-bound"])  # 20 images cannot show 95 %
    assert verdict("release") == (False, ["old", "new", "phone"])


def test_the_other_commands_run(files):
    verdicts = []
    for arguments in OTHERS:
        fewer = [] if "--epsilons" in arguments else ["--epsilons", "0.15"]
        audit.main([*arguments, *fewer, "--l2-epsilons", "none", "--perturbations", "none", "--steps", "5"])
        verdicts.append(verdict())
    assert verdicts == [(True, ["old", "bytes"]), (True, ["ensemble"]), (True, ["old"])]
    assert len(list(Path("reports/folder-quick/audit/adversarial/old/linf-0.15").glob("*-stop-00?.png"))) == 10


def test_the_python_example_runs():
    scope = {}
    exec(*blocks("python"), scope)
    assert scope["result"].trusted
