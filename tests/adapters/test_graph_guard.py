"""The guard on ONNX and TFLite files. Each file here names only files in the test's own folder."""

import os
import sys
import zipfile

import numpy as np
import pytest
import tensorflow as tf

from tests.adapters.graph_files import onnx_graph, prepared
from tfp_robust.adapters import guard
from tfp_robust.adapters.foreign import read
from tfp_robust.errors import InputError

WEIGHTS = np.random.default_rng(0).normal(size=(192, 4)).astype(np.float32)
IMAGES = np.random.default_rng(1).random((3, 8, 8, 3), np.float32)
FLAT = ("Flatten", ["x"], "flat", {})


@pytest.fixture
def onnx():
    pytest.importorskip("onnxruntime")
    return pytest.importorskip("onnx")


@pytest.fixture
def external(onnx, tmp_path):
    """Writes a model whose weights are said to lie at a place. Both its folder and the one above have them."""
    (tmp_path / "model").mkdir()
    for folder in (tmp_path, tmp_path / "model"):
        (folder / "weights").write_bytes(WEIGHTS.tobytes())

    def write(location="weights", **entries):
        tensor = onnx.TensorProto(name="w", dims=WEIGHTS.shape, data_type=1, data_location=onnx.TensorProto.EXTERNAL)
        for key, value in {"location": location, **entries}.items():
            tensor.external_data.add(key=key, value=str(value))
        nodes = [FLAT, ("Constant", [], "w", {"value": tensor}), ("MatMul", ["flat", "w"], "y", {})]
        return onnx_graph(tmp_path / "model/net.onnx", nodes)

    return write


def refused(path, reason):
    with pytest.raises(InputError, match=reason) as caught:
        read(path)
    assert "\n" not in str(caught.value)


def test_external_data_is_read_and_is_part_of_the_fingerprint(external):
    model = prepared(path := external(), IMAGES)
    np.testing.assert_allclose(model.call(IMAGES).outputs, IMAGES.reshape(3, -1) @ WEIGHTS, atol=1e-4)
    assert read(path).fingerprint == model.fingerprint
    path.with_name("weights").write_bytes((-WEIGHTS).tobytes())
    assert read(path).fingerprint != model.fingerprint


def test_external_data_may_not_leave_the_folder(external, tmp_path):
    (tmp_path / "model/soft").symlink_to(tmp_path / "weights")
    (tmp_path / "model/up").symlink_to(tmp_path)
    os.link(tmp_path / "weights", tmp_path / "model/hard")
    for location in ("../weights", tmp_path / "weights"):
        refused(external(location), "outside its folder")
    for location in ("soft", "up/weights", "hard"):
        refused(external(location), "is a link")


def test_external_data_must_be_there_and_of_a_bounded_size(external, monkeypatch):
    refused(external("absent"), "no such file")
    refused(external(length=2**40), "is damaged")
    refused(external(offset=-1), "is damaged")
    refused(external(length=8), "cannot be read")
    monkeypatch.setattr(guard, "LARGEST", WEIGHTS.nbytes)
    refused(external(), "must take less than")


@pytest.mark.parametrize(("domain", "name"), [("ai.onnx.contrib", "PyOp"), ("com.microsoft", "EPContext")])
def test_a_custom_onnx_operator_is_refused_at_any_depth(onnx, tmp_path, domain, name):
    node = onnx.helper.make_node(name, ["x"], ["y"], domain=domain)
    branch = onnx.helper.make_graph([node], "branch", [], [onnx.ValueInfoProto(name="y")])
    function = onnx.helper.make_function("own", "Block", ["x"], ["y"], [node], [])
    for nodes, functions in [
        ([(name, ["x"], "y", {"domain": domain})], []),
        ([("If", ["x"], "y", {"then_branch": branch, "else_branch": branch})], []),
        ([("Block", ["x"], "y", {"domain": "own"})], [function]),
    ]:
        refused(onnx_graph(tmp_path / "net.onnx", nodes, functions=functions), f"custom operator '{name}'")


def test_a_models_own_functions_are_followed_unless_they_expand_without_bound(onnx, tmp_path):
    def nested(depth):
        make, opsets = onnx.helper.make_node, [onnx.helper.make_opsetid(*entry) for entry in [("", 17), ("own", 1)]]
        bodies = [[make("Flatten", ["x"], ["y"])]]
        bodies += [[make(f"F{n}", [a], [b], domain="own") for a, b in ("xz", "zy")] for n in range(depth)]
        functions = [onnx.helper.make_function("own", f"F{n}", "x", "y", body, opsets) for n, body in enumerate(bodies)]
        nodes = [(f"F{depth}", ["x"], "y", {"domain": "own"})]
        return onnx_graph(tmp_path / "net.onnx", nodes, functions=functions, opsets=[("own", 1)])

    assert prepared(nested(2), IMAGES).gradients
    refused(nested(40), "more than 100,000 operators")


def test_an_onnx_file_that_takes_no_images_or_huge_ones_is_refused(onnx, tmp_path):
    nodes = [("Identity", ["x"], "y", {})]
    refused(onnx_graph(tmp_path / "net.onnx", nodes, dtype=object), "not a batch of pixels")
    refused(onnx_graph(tmp_path / "net.onnx", nodes, shape=(10**9, 8, 8, 3)), "the limit is")


def converted(function, *operations):
    pytest.importorskip("ai_edge_litert")
    traced = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec([1, 8, 8, 3]))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([traced], tf.Module())
    converter.target_spec.supported_ops, converter.allow_custom_ops = (
        {tf.lite.OpsSet.TFLITE_BUILTINS, *operations},
        True,
    )
    return converter.convert()


def test_custom_and_flex_operators_are_refused(tmp_path):
    def determinants(images):
        return tf.linalg.det(images[:, :, :3])

    (tmp_path / "custom.tflite").write_bytes(converted(determinants))
    (tmp_path / "flex.tflite").write_bytes(converted(determinants, tf.lite.OpsSet.SELECT_TF_OPS))
    refused(tmp_path / "custom.tflite", "custom operator 'MatrixDeterminant'")
    refused(tmp_path / "flex.tflite", "operator 'FlexMatrixDeterminant'")


@pytest.mark.parametrize("suffix", [".onnx", ".tflite"])
def test_a_file_that_is_cut_short_or_too_large_gets_one_line(onnx, tmp_path, suffix, capfd):
    path = onnx_graph(tmp_path / "net.onnx", [FLAT, ("MatMul", ["flat", "w"], "y", {})], {"w": WEIGHTS})
    whole = path.read_bytes() if suffix == ".onnx" else converted(lambda x: tf.reshape(x, [1, -1]) @ WEIGHTS)
    capfd.readouterr()
    path = path.with_suffix(suffix)
    for length in (0, 2, 9, 40, 300, len(whole) // 2, len(whole) - 30):
        path.write_bytes(whole[:length])
        refused(path, "cannot be read")
    os.truncate(path, 2**31)
    refused(path, "must take less than 2 GiB")
    assert not capfd.readouterr().err


@pytest.mark.parametrize(("suffix", "package"), [("onnx", "onnx"), ("tflite", "ai_edge_litert")])
def test_without_its_extra_a_file_gets_an_install_hint(tmp_path, monkeypatch, suffix, package):
    monkeypatch.setitem(sys.modules, package, None)
    (tmp_path / f"net.{suffix}").touch()
    refused(tmp_path / f"net.{suffix}", rf"pip install .*\[{suffix}\]")


def test_pytorchs_archive_is_refused_under_any_name(tmp_path):
    with zipfile.ZipFile(tmp_path / "net.onnx", "w") as archive:
        archive.writestr("net/data.pkl", "")
    refused(tmp_path / "net.onnx", "is a pickle")
