import pytest
import tensorflow as tf

from tfp_robust import quiet

GPU = tf.config.PhysicalDevice("/physical_device:GPU:0", "GPU")


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A machine with NVIDIA's driver, on which TensorFlow finds these GPUs."""

    def machine(gpus):
        (tmp_path / "nvidia0").touch()
        monkeypatch.setattr(quiet, "NVIDIA_FILES", [str(tmp_path / "nvidia[0-9]*")])
        monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind=None: gpus)
        monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind=None: gpus)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        quiet._warn_of_unused_gpu.cache_clear()

    return machine


def test_tf32_is_turned_off():
    tf.config.experimental.enable_tensor_float_32_execution(True)
    quiet.import_tensorflow_quietly()
    assert not tf.config.experimental.tensor_float_32_execution_enabled()


def test_memory_grows_and_a_gpu_in_use_is_no_error(machine, monkeypatch, caplog):
    asked = []

    def too_late(gpu, grow):
        asked.append((gpu, grow))
        raise RuntimeError("Physical devices cannot be modified after being initialized")

    machine([GPU])
    monkeypatch.setattr(tf.config.experimental, "set_memory_growth", too_late)
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda gpu: {"device_name": "NVIDIA T4"})
    quiet.prepare_devices()
    assert (asked, caplog.messages, quiet.device()) == ([(GPU, True)], [], "GPU (NVIDIA T4)")


@pytest.mark.parametrize(("visible", "warnings"), [(None, 1), ("0,1", 1), ("GPU-8f2a", 1), ("", 0), ("-1", 0)])
def test_an_unused_gpu_gets_one_warning_unless_it_was_hidden(machine, monkeypatch, caplog, visible, warnings):
    machine([])
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    quiet.prepare_devices()
    quiet.prepare_devices()
    assert (len(caplog.messages), quiet.device()) == (warnings, "CPU")
