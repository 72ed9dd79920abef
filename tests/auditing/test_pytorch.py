"""PyTorch modules and functions, against a linear model's closed form and against PyTorch's own answers."""

from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

import tfp_robust
from tfp_robust.adapters.feed import Feed
from tfp_robust.adapters.target import adapt
from tfp_robust.attacks import PGD, Threat
from tfp_robust.attacks.losses import Margin
from tfp_robust.attacks.queries import ascent
from tfp_robust.errors import InputError
from tfp_robust.evaluation import craft, survivors

torch = pytest.importorskip("torch")
nn = torch.nn

IMAGES = np.random.default_rng(0).random((6, 8, 8, 3), np.float32)
LABELS = np.arange(6) % 4
CHANNELS_FIRST = torch.tensor(IMAGES).permute(0, 3, 1, 2).contiguous()


class Then(nn.Module):
    def __init__(self, inner, after=lambda scores: scores, before=lambda images: images):
        super().__init__()
        self.inner, self.after, self.before = inner, after, before

    def forward(self, images):
        return self.after(self.inner(self.before(images)))


def copy_of(linear):
    layer = nn.Linear(*linear.weights.shape)
    layer.weight.data = torch.tensor(linear.weights.reshape(8, 8, 3, -1)).permute(3, 2, 0, 1).flatten(1)
    layer.bias.data = torch.tensor(linear.bias)
    return nn.Sequential(nn.Flatten(), layer).eval()


def network():
    """As PyTorch makes it: in training mode."""
    torch.manual_seed(0)
    norm = nn.BatchNorm2d(5)
    norm.running_mean.normal_(), norm.running_var.uniform_(0.5, 2)
    return nn.Sequential(nn.Conv2d(3, 5, 3), norm, nn.ReLU(), nn.Flatten(), nn.Dropout(), nn.Linear(180, 4))


def adapted(model, **feed):
    return adapt(model, IMAGES, LABELS, Feed(trust_feeding=True, **feed))


def expected():
    return network().eval()(CHANNELS_FIRST).detach().numpy()


def test_a_module_gets_the_exact_worst_case(linear, short):
    result = tfp_robust.audit(copy_of(linear), linear.images, linear.labels, **short)
    exact = [linear.exact_accuracy(epsilon) for epsilon in result.worst_case.epsilon]
    np.testing.assert_allclose(result.worst_case.accuracy, exact)
    assert result.trusted


def test_craft_and_survivors_take_a_module(linear):
    threat, exact = Threat(epsilon=0.03), linear.exact_accuracy(0.03)
    made = craft(PGD(steps=10), copy_of(linear), linear.images, linear.labels, threat)
    assert exact <= 100 * np.mean(np.argmax(linear(made.images), 1) == linear.labels) <= exact + 10
    assert not made.no_gradient.any()
    left = survivors(PGD(steps=10), copy_of(linear), linear.images, linear.labels, [threat])
    assert exact <= 100 * left.mean() <= exact + 10


def test_the_gradient_is_pytorchs_own_and_the_search_copy_follows_it():
    leaf, predictor = CHANNELS_FIRST.clone().requires_grad_(), adapted(network().eval()).predictor
    logits = network().eval()(leaf)
    (logits[range(6), (LABELS + 1) % 4] - logits[range(6), LABELS]).sum().backward()
    own = leaf.grad.permute(0, 2, 3, 1).numpy()
    with torch.inference_mode():
        exact, search = (
            ascent(one, Margin(), IMAGES, LABELS, (LABELS + 1) % 4)[1] for one in (predictor, predictor.for_search())
        )
    np.testing.assert_allclose(exact, own, atol=1e-6)
    assert predictor.search is not None
    assert np.corrcoef(search.ravel(), own.ravel())[0, 1] > 0.98


def test_a_convolution_that_is_also_read_elsewhere_is_not_folded():
    class Branching(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = network()

        def forward(self, images):
            features = self.layers[0](images)
            return self.layers[2:](self.layers[1](features) - 3 * features)

    predictor = adapted(Branching()).predictor
    np.testing.assert_allclose(predictor.for_search()(IMAGES), predictor(IMAGES), atol=0.03)


def test_a_module_in_training_mode_is_judged_in_evaluation_mode_and_is_left_alone():
    module = network()
    before, state = {name: value.clone() for name, value in module.state_dict().items()}, torch.get_rng_state()
    found = adapted(module)
    ascent(found.predictor.for_search(), Margin(), IMAGES, LABELS)
    assert all(layer.training for layer in module.modules())
    assert all(torch.equal(value, before[name]) for name, value in module.state_dict().items())
    assert all(weight.requires_grad and weight.grad is None for weight in module.parameters())
    assert torch.equal(state, torch.get_rng_state())
    np.testing.assert_allclose(found.predictor(IMAGES)[0], expected(), atol=1e-5)
    assert "came in training mode" in found.audited["Mode"]


@pytest.mark.parametrize("asked", ["by the layer's mode", "by the option"])
def test_monte_carlo_dropout_is_fresh_repeatable_and_keeps_the_stored_statistics(asked):
    module = network()
    if "mode" in asked:
        module.eval()[4].train()
    predictor = adapted(module, random=True if "option" in asked else None).predictor.with_draws(100)
    predictor.reseed(1)
    first, second = predictor(IMAGES).numpy(), predictor(IMAGES).numpy()
    predictor.reseed(1)
    np.testing.assert_array_equal(tf.function(predictor.__call__)(IMAGES), first)
    assert not np.allclose(first, second)
    # The last layer is linear, so the mean over the masks is the answer without dropout.
    assert np.all(np.abs(first.mean(0) - expected()) < 5 * first.std(0) / 10)


ANSWERS = {
    "tuple": lambda scores: (scores.sum(), scores, scores.repeat(1, 3)),
    "dictionary": lambda scores: {"features": scores.repeat(1, 3), "logits": scores},
    "object": lambda scores: SimpleNamespace(logits=scores),
    "pooled map": lambda scores: scores[..., None, None],
}


@pytest.mark.parametrize("answer", ANSWERS)
def test_the_scores_are_found_in_any_answer(answer):
    np.testing.assert_allclose(adapted(Then(network(), ANSWERS[answer])).predictor(IMAGES)[0], expected(), atol=1e-5)


INPUTS = {
    "view": lambda images: images.view(len(images), -1).view(images.shape),
    "in place": lambda images: images.mul_(2).div_(2),
    "channels last": lambda images: images.permute(0, 3, 1, 2),
}


@pytest.mark.parametrize("step", INPUTS)
def test_a_module_may_treat_its_input_as_it_likes(step):
    predictor = adapted(Then(network(), before=INPUTS[step])).predictor
    np.testing.assert_allclose(predictor(IMAGES)[0], expected(), atol=1e-5)
    assert ascent(predictor.for_search(), Margin(), IMAGES, LABELS)[1].any()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_a_module_runs_in_its_own_precision(dtype):
    predictor = adapted(network().to(getattr(torch, dtype))).predictor
    np.testing.assert_allclose(predictor(IMAGES)[0], expected(), atol=0.02)
    assert ascent(predictor, Margin(), IMAGES, LABELS)[1].any()


def test_attacks_follow_the_logits_behind_a_saturated_softmax():
    predictor = adapted(Then(network(), lambda scores: torch.softmax(1e4 * scores, 1))).predictor
    np.testing.assert_allclose(predictor(IMAGES)[0], 1e4 * expected(), atol=0.1)


def test_a_function_of_pytorchs_tensors_has_its_gradient_and_must_not_train():
    module = network()
    with pytest.raises(InputError, match="BatchNorm2d in training mode"):
        adapted(lambda images: module(images))
    assert module[1].num_batches_tracked == 0
    module.eval()
    predictor = adapted(lambda images: module(images)).predictor
    np.testing.assert_allclose(predictor(IMAGES)[0], expected(), atol=1e-5)
    assert ascent(predictor, Margin(), IMAGES, LABELS)[1].any()
    assert not adapted(lambda images: module(images).detach().numpy()).predictor.facts.gradients


def test_a_function_that_converts_its_input_keeps_the_gradient_if_it_can():
    module = network().eval()
    for convert, gradients in (torch.as_tensor, True), (lambda images: torch.tensor(np.asarray(images)), False):
        predictor = adapted(lambda images, to=convert: module(to(images).permute(0, 3, 1, 2))).predictor
        np.testing.assert_allclose(predictor(IMAGES)[0], expected(), atol=1e-5)
        assert ascent(predictor, Margin(), IMAGES, LABELS)[1].any() == predictor.facts.gradients == gradients


def test_a_module_that_fails_under_a_gradient_is_only_queried():
    found = adapted(Then(network(), before=lambda images: torch.from_numpy(images.numpy())))
    assert not found.predictor.facts.gradients
    np.testing.assert_allclose(found.predictor.scores(IMAGES), tf.nn.log_softmax(expected()), atol=1e-5)


@pytest.mark.filterwarnings("ignore")
def test_a_quantized_module_is_only_queried():
    found = adapted(torch.ao.quantization.quantize_dynamic(network().eval()))
    assert "quantized" in found.audited["Gradients"]
    np.testing.assert_allclose(found.predictor(IMAGES)[0], expected(), atol=0.03)


@pytest.mark.filterwarnings("ignore")
def test_a_scripted_module_is_taken_as_an_object_and_refused_as_a_file(tmp_path):
    scripted = torch.jit.script(network())
    np.testing.assert_allclose(adapted(scripted).predictor(IMAGES)[0], expected(), atol=1e-5)
    draws = adapted(scripted, random=True).predictor.with_draws(100)(IMAGES).numpy()
    assert np.all(np.abs(draws.mean(0) - expected()) < 5 * draws.std(0) / 10)
    scripted.save(tmp_path / "model.bin")
    with pytest.raises(InputError, match="module:name"):
        adapted(tmp_path / "model.bin")


def test_a_closure_cannot_train_the_callers_layers():
    inner = network()
    with pytest.raises(InputError, match="training mode"):
        adapted(Then(inner, before=lambda images: images + 0 * inner(images).sum()))
    assert inner[1].num_batches_tracked == 0


def test_a_gradient_that_a_module_cuts_off_is_flagged(linear, short):
    module = Then(copy_of(linear), before=torch.Tensor.detach)
    result = tfp_robust.audit(module, linear.images[:20], linear.labels[:20], **short | {"steps": 1, "queries": 1})
    assert not result.trusted


def test_the_fingerprint_follows_the_weights_and_the_modes():
    changed, random = network(), network().eval()
    changed[1].running_var[0] += 1e-3
    random[4].train()
    modules = network(), network().eval(), changed, random
    first, same, *others = (adapted(module).audited["Fingerprint"] for module in modules)
    assert first == same
    assert len({first, *others}) == 3


def test_a_segmenters_classes_come_first_too():
    torch.manual_seed(0)
    layer = nn.Conv2d(3, 4, 1)
    masks = layer(CHANNELS_FIRST).argmax(1).numpy()
    predictor = adapt(Then(layer, lambda scores: {"out": scores}), IMAGES, masks, Feed(trust_feeding=True)).predictor
    np.testing.assert_array_equal(predictor.predict(IMAGES)["label"], masks)
