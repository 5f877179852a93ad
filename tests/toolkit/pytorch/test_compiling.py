"""`torch.compile` with the backend nodegen, against eager PyTorch."""

import copy
from importlib import import_module

import pytest
import torch
from torch import nn
from torch._dynamo.utils import counters

from described_devices import SPECS
from torch_models import MODELS, model_and_inputs

FIRST_LEFT = {
    "LSTM tagger": ["aten.mkldnn_rnn_layer.default"],
    "Routed experts": ["aten.nonzero.default"],
}
"""The models of which a part stays in PyTorch, with the first operator of that part."""


@pytest.fixture(autouse=True)
def _fresh():
    counters.clear()
    torch._dynamo.reset()


def compiled(function, **options):
    """The compiled function, and a list that gets the operators that are left to PyTorch."""
    left = []
    options["report"] = lambda node, cause: left.append(str(node.target))
    return torch.compile(function, backend="nodegen", options=options), left


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4, check_stride=True)


def gradients_of(model):
    """Without axes of one element, whose strides mean nothing."""
    return [None if each.grad is None else each.grad.squeeze() for each in model.parameters()]


@pytest.mark.parametrize("name", MODELS)
@torch._dynamo.config.patch(allow_rnn=True, capture_dynamic_output_shape_ops=True)
def test_a_model_matches_in_inference_and_in_a_training_step(name):
    model, inputs = model_and_inputs(name)
    twin, (ours, left) = copy.deepcopy(model), compiled(model)
    with torch.no_grad():
        assert_close(ours(*inputs), twin(*inputs))
    assert counters["aot_autograd"]["ok"]
    assert left[:1] == FIRST_LEFT.get(name, [])
    for each in (ours, twin):
        torch.manual_seed(1)
        each.train()(*inputs).square().mean().backward()
    assert_close(gradients_of(model), gradients_of(twin))
    assert_close([*model.buffers()], [*twin.buffers()])
    assert name in FIRST_LEFT or all("rand" in each or "dropout" in each for each in left)


def test_what_is_not_supported_runs_in_pytorch_between_programs():
    def function(x):
        spectrum = torch.fft.rfft(x.relu()) * 2
        return (torch.linalg.inv(x * 2) + spectrum.abs().sum()).t()

    ours, left = compiled(function)
    x = torch.randn(4, 4) + 3 * torch.eye(4)
    assert_close(ours(x), function(x))
    assert "aten.linalg_inv_ex.default" in left and "aten.relu.default" not in left


def test_sizes_may_change_from_call_to_call():
    model = nn.Sequential(nn.Conv1d(2, 4, 3), nn.GroupNorm(2, 4), nn.AdaptiveMaxPool1d(2))
    ours, _ = compiled(lambda x: model(x).flatten() / x.shape[0])
    for shape in [(2, 2, 9), (3, 2, 12), (5, 2, 7), (1, 2, 30)]:
        x = torch.randn(shape, requires_grad=True)
        results = ours(x), model(x).flatten() / x.shape[0]
        assert_close(*results)
        assert_close(*(torch.autograd.grad(each.square().sum(), x) for each in results))


def test_an_option_names_a_device(make_pack):
    package = make_pack("compiled_lane", SPECS["lane"].read_text())
    backend, steps = import_module(f"{package}.isa").Backend(), []
    backend.progress = lambda *step: steps.append(step)
    x, w = torch.randint(-4, 4, (2, 40, 40)).float()
    for each in ("lane", backend):
        torch._dynamo.reset()
        assert torch.equal(compiled(torch.mm, backend=each, packs=[package])[0](x, w), x @ w)
    assert steps
    with pytest.raises(Exception, match="no option is named 'pack'; did you mean 'packs'"):
        compiled(torch.add, pack=package)[0](x, w)
