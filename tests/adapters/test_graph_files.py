"""ONNX and TFLite files against the networks that they were made from, and against their runtimes."""

import numpy as np
import pytest
import tensorflow as tf

import tfp_robust
from tests.adapters import graph_files as files
from tests.adapters.graph_files import cosine, onnx_graph, prepared, scores_and_gradient
from tests.adapters.graph_networks import IMAGES, keras_network, torch_network
from tfp_robust.adapters.foreign import read
from tfp_robust.adapters.target import as_predictor
from tfp_robust.adapters.twin import onnx_operators

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
litert = pytest.importorskip("ai_edge_litert.interpreter")

FIRST = IMAGES.transpose(0, 3, 1, 2)
WEIGHTS = np.random.default_rng(0).normal(size=(192, 4)).astype(np.float32)
WEIGHTS -= WEIGHTS.mean(axis=0)
PIXELS = np.random.default_rng(1).integers(40, 215, (60, 8, 8, 3)).astype(np.float32) / 255
LOGITS = PIXELS.reshape(60, -1) @ WEIGHTS
DENSE = [("Flatten", ["x"], "flat", {}), ("MatMul", ["flat", "w"], "logits", {})]


@pytest.fixture(scope="module")
def network():
    return keras_network(), *scores_and_gradient(keras_network(None), IMAGES)


def assert_like(model, inputs, logits, gradient, *, rounded=False):
    assert model.gradients, model.notes
    assert (model.search is None) == rounded
    for call in filter(None, [model.call, model.search]):
        found, slope = scores_and_gradient(call, inputs)
        assert cosine(found, logits) > (0.98 if rounded else 0.9999)
        assert cosine(slope, gradient) > (0.8 if rounded else 0.99)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "batch"), [("float", None), ("float16", 3), ("dynamic", 1), ("uint8", 1)])
def test_a_tflite_file_has_its_networks_logits_and_gradients(network, tmp_path, kind, batch):
    model = prepared(files.to_tflite(network[0], tmp_path / "net.tflite", kind, IMAGES, batch=batch), IMAGES)
    assert_like(model, IMAGES, *network[1:], rounded=kind == "uint8" or (kind == "dynamic" and not model.search))


@pytest.mark.slow
def test_a_file_from_tf2onnx_has_its_networks_logits_and_gradients(network, tmp_path):
    pytest.importorskip("tf2onnx")
    assert_like(prepared(files.to_onnx(network[0], tmp_path / "net.onnx"), IMAGES), IMAGES, *network[1:])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["float", "dynamo", "QDQ", "QOperator", "dynamic"])
def test_a_file_from_pytorch_has_its_networks_logits_and_gradients(tmp_path, kind):
    torch, path = pytest.importorskip("torch"), tmp_path / "net.onnx"
    module, inputs = torch_network(), torch.tensor(FIRST, requires_grad=True)
    logits = module(inputs)
    (logits[:, 0] - logits[:, -1]).sum().backward()
    if kind == "dynamo":  # at a fixed batch size, with its weights in a second file
        pytest.importorskip("onnxscript")
        torch.onnx.export(module, (inputs[:2].detach(),), path, verbose=False)
    else:
        torch.onnx.export(module, (inputs[:1],), path, dynamo=False, input_names=["x"], dynamic_axes={"x": {0: "n"}})
    if rounded := kind not in ("float", "dynamo"):
        path = files.quantize_onnx(path, tmp_path / "small.onnx", kind, FIRST)
    assert_like(prepared(path, FIRST), FIRST, logits.detach().numpy(), inputs.grad.numpy(), rounded=rounded)


def robust_share(epsilon):
    """The exact worst case of the linear model, whose pixels are never clipped."""
    labels = LOGITS.argmax(axis=1)
    reach = epsilon * np.abs(WEIGHTS.T[labels][:, :, None] - WEIGHTS).sum(axis=1)
    return np.mean((LOGITS.max(axis=1, keepdims=True) - LOGITS >= reach).all(axis=1))


def test_a_saturated_softmax_hides_neither_margins_nor_gradients(tmp_path):
    path = onnx_graph(tmp_path / "sure.onnx", [*DENSE, ("Softmax", ["logits"], "y", {})], {"w": 1000 * WEIGHTS})
    predictor = as_predictor(path, PIXELS, LOGITS.argmax(axis=1))
    logits, gradient = scores_and_gradient(lambda images: predictor(images)[0], PIXELS)
    np.testing.assert_allclose(logits, 1000 * LOGITS, atol=0.01)
    np.testing.assert_allclose(gradient[0].ravel(), 1000 * (WEIGHTS[:, 0] - WEIGHTS[:, -1]), atol=0.01)


@pytest.mark.parametrize("classes", [1, 4])
def test_rounded_outputs_that_tie_are_decided_as_the_deployed_model_decides(tmp_path, classes):
    nodes = [*DENSE, ("Sigmoid", ["logits"], "p", {}), ("QuantizeLinear", ["p", "scale", "zero"], "y", {})]
    weights = {"w": WEIGHTS[:, :classes], "scale": np.float32(0.25), "zero": np.uint8(0)}
    path = onnx_graph(tmp_path / "coarse.onnx", nodes, weights, output_type=onnx.TensorProto.UINT8)
    deployed = onnxruntime.InferenceSession(path).run(None, {"x": PIXELS})[0]
    logits = prepared(path, PIXELS).call(PIXELS).logits.numpy()
    decide = (lambda scores, middle: scores > middle) if classes == 1 else (lambda scores, middle: scores.argmax(1))
    assert (decide(deployed, 2) != decide(LOGITS[:, :classes], 0)).any()
    np.testing.assert_array_equal(decide(logits, 0), decide(deployed, 2))


@pytest.mark.slow
def test_asking_for_the_logits_does_not_change_a_quantized_files_answers(tmp_path, monkeypatch):
    nodes = [DENSE[0], ("Gemm", ["flat", "w"], "logits", {}), ("Softmax", ["logits"], "y", {})]
    path = files.quantize_onnx(
        onnx_graph(tmp_path / "m.onnx", nodes, {"w": WEIGHTS}), tmp_path / "q.onnx", "QDQ", PIXELS
    )
    monkeypatch.setattr("tfp_robust.adapters.onnx_file.GraphFile.opened", lambda self: self._runtime)
    np.testing.assert_array_equal(read(path)(PIXELS)[0], onnxruntime.InferenceSession(path).run(None, {"x": PIXELS})[0])


def test_a_branch_on_a_shape_is_followed(tmp_path):
    def branch(operator):
        node = onnx.helper.make_node(operator, ["logits"], [operator])
        return onnx.helper.make_graph([node], operator, [], [onnx.helper.make_tensor_value_info(operator, 1, None)])

    nodes = [*DENSE, ("Size", ["x"], "size", {}), ("Equal", ["size", "none"], "empty", {})]
    nodes.append(("If", ["empty"], "y", {"then_branch": branch("Abs"), "else_branch": branch("Neg")}))
    model = prepared(onnx_graph(tmp_path / "m.onnx", nodes, {"w": WEIGHTS, "none": 0}), PIXELS)
    np.testing.assert_allclose(model.search(PIXELS).outputs, -LOGITS, atol=1e-4)


def test_integer_pixels_and_a_free_size_are_taken(tmp_path):
    nodes = [("Cast", ["x"], "real", {"to": 1}), ("ReduceMean", ["real"], "y", {"axes": [2, 3], "keepdims": 0})]
    model = prepared(
        onnx_graph(tmp_path / "m.onnx", nodes, shape=(2, 3, "h", "w"), dtype=np.uint8), np.rint(255 * FIRST)
    )
    means, gradient = scores_and_gradient(model.call, np.full((3, 3, 2, 5), 99.7, np.float32))
    assert model.shape == (3, None, None)
    np.testing.assert_allclose(means, 100)
    np.testing.assert_allclose(gradient[:, 0], 0.1)


def test_dropout_that_is_switched_on_gets_a_random_twin(tmp_path):
    nodes = [("Dropout", ["x", "rate", "on"], "kept", {}), ("Flatten", ["kept"], "flat", {}), DENSE[1]]
    weights = {"w": WEIGHTS, "rate": np.float32(0.1), "on": True}
    model = prepared(onnx_graph(tmp_path / "m.onnx", [*nodes, ("Identity", ["logits"], "y", {})], weights), PIXELS)
    for call in (model.call, model.search):
        assert not np.allclose(call(PIXELS).outputs, call(PIXELS).outputs)


@pytest.mark.parametrize(("twin", "reason"), [(None, "lacks the operator Neg"), (lambda x: x, "disagrees")])
def test_without_a_true_twin_the_model_only_answers_queries(tmp_path, monkeypatch, twin, reason):
    monkeypatch.setitem(onnx_operators.OPERATORS, "Neg", twin)
    model = prepared(onnx_graph(tmp_path / "m.onnx", [*DENSE, ("Neg", ["logits"], "y", {})], {"w": WEIGHTS}), PIXELS)
    assert not model.gradients
    assert reason in model.notes["Gradients"]
    np.testing.assert_allclose(model.call(PIXELS).outputs, -LOGITS, atol=1e-4)


def test_the_noise_of_rounding_does_not_excuse_a_wrong_twin(tmp_path, monkeypatch):
    monkeypatch.setitem(onnx_operators.OPERATORS, "Abs", lambda x: x)
    nodes = [("QuantizeLinear", ["logits", "scale", "zero"], "q", {}), ("DequantizeLinear", ["q", "scale"], "r", {})]
    weights = {"w": WEIGHTS, "scale": np.float32(0.1), "zero": np.int8(0)}
    model = prepared(onnx_graph(tmp_path / "m.onnx", [*DENSE, *nodes, ("Abs", ["r"], "y", {})], weights), PIXELS)
    assert "disagrees" in model.notes["Gradients"]


def test_of_several_signatures_the_serving_one_is_the_model(tmp_path):
    module, spec = tf.Module(), [tf.TensorSpec([None, 8, 8, 3])]
    scores = tf.function(lambda x: tf.reshape(x, [-1, 192]) @ WEIGHTS, spec)
    signatures = {"features": tf.function(lambda x: tf.reshape(x, [-1, 192]), spec), "serving_default": scores}
    tf.saved_model.save(module, tmp_path, signatures)
    (tmp_path / "two.tflite").write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(tmp_path)).convert())
    np.testing.assert_allclose(prepared(tmp_path / "two.tflite", PIXELS).call(PIXELS).outputs, LOGITS, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["onnx", "int8"])
def test_an_audit_finds_a_linear_models_exact_worst_case(tmp_path, kind):
    import keras

    model = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Flatten(), keras.layers.Dense(4, "softmax")])
    model.set_weights([WEIGHTS, np.zeros(4)])
    if kind == "onnx":
        path = onnx_graph(tmp_path / "m.onnx", [*DENSE, ("Softmax", ["logits"], "y", {})], {"w": WEIGHTS})
    else:
        path = files.to_tflite(model, tmp_path / "m.tflite", kind, [*PIXELS, 0 * PIXELS[0], 0 * PIXELS[0] + 1])
    report = tfp_robust.audit(path, PIXELS, LOGITS.argmax(axis=1), epsilons=[2 / 255], l2_epsilons=[], steps=20)
    assert report.trusted
    worst = report.worst_case.accuracy.iloc[-1] / 100
    assert 0.2 < worst < 0.9
    assert worst == pytest.approx(robust_share(2 / 255), abs=1e-6 if kind == "onnx" else 0.05)
