"""Fine-tuning pretrained models, against PyTorch and onnxruntime."""

import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest

import nodegen_runtime as rt
from nodegen_ops import GraphBuilder
from nodegen_ops.onnx import export, load
from nodegen_toolkit.training import AdamW
from onnx_text import peer

pytestmark = pytest.mark.models
TOKENS = ("input_ids", "attention_mask", "token_type_ids")


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / "finetune.py"))


def torch_classifier(example, bindings):
    """A function that takes a step, and PyTorch's weights by the names that they have in ours."""
    import torch
    import transformers

    from zoo import model_path

    repository = "sentence-transformers/all-MiniLM-L6-v2"
    encoder = transformers.AutoModel.from_pretrained(repository, add_pooling_layer=False).eval()
    head = {n: torch.tensor(bindings[n], requires_grad=True) for n in ("head.weight", "head.bias")}
    parameters = dict(encoder.named_parameters()) | head
    optimizer = torch.optim.AdamW(parameters.values(), weight_decay=example["WEIGHT_DECAY"])

    def step(feeds):
        inputs = {name: torch.from_numpy(feeds[name]) for name in TOKENS}
        mask = inputs["attention_mask"][..., None]
        pooled = (encoder(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1)
        logits = pooled @ head["head.weight"] + head["head.bias"]
        loss = torch.nn.functional.cross_entropy(logits, torch.from_numpy(feeds["labels"]))
        optimizer.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(parameters.values(), example["CLIP_NORM"])
        optimizer.param_groups[0]["lr"] = float(feeds["rate"])
        optimizer.step()
        return loss.item(), norm.item()

    weights = {name: each.detach().numpy() for name, each in parameters.items()}
    # The export transposed each dense layer's matrix, and left its name only to the node.
    for node in onnx.load(model_path("minilm")).graph.node:
        if node.op_type == "MatMul" and node.input[1] in bindings:
            layer = node.name.strip("/").removesuffix("/MatMul").replace("/", ".")
            weights[node.input[1]] = weights.pop(f"{layer}.weight").T
    return step, weights


@pytest.mark.parametrize("backend", ["c", "interpreter"])
def test_ten_steps_of_minilm_match_pytorch(example, backend):
    model, bindings = example["load_classifier"]()
    torch_step, weights = torch_classifier(example, bindings)
    assert sorted(weights) == sorted(bindings)
    start = {name: array.copy() for name, array in bindings.items()}
    step = example["training_step"](model)
    bindings.allocate(step)
    program = rt.compile(step, backend)
    for feeds in example["batches"](example["load_tokenizer"](), 10):
        outputs = program.run(feeds, bindings)
        found = outputs["loss"], outputs["gradient_norm"]
        np.testing.assert_allclose(found, torch_step(feeds), rtol=1e-4)
    for name, expected in weights.items():
        np.testing.assert_allclose(bindings[name], expected, rtol=0, atol=2e-5, err_msg=name)
        # A key's bias changes no softmax, so its gradient is rounding errors alone.
        if not name.endswith("key.bias"):
            moved = np.linalg.norm(expected - start[name])
            assert np.linalg.norm(bindings[name] - expected) < 1e-3 * moved, name
    assert program.compilations == 1
    if backend == "c":
        assert {program.executor.engine(inst) for inst in program.ir.body} == {"c"}


def test_the_example_learns_and_onnxruntime_agrees(example, tmp_path, capsys):
    accuracy, difference = example["main"](["--out", str(tmp_path / "tuned.onnx")])
    assert accuracy > 0.9 and difference < 1e-4
    assert "are the same" in capsys.readouterr().out
    onnx.checker.check_model(tmp_path / "tuned.onnx", full_check=True)
    assert [info.name for info in onnx.load(tmp_path / "tuned.onnx").graph.input] == [*TOKENS]


@pytest.mark.filterwarnings("ignore")
def test_a_resnet_keeps_running_statistics_as_in_pytorch(tmp_path):
    import torch
    import transformers

    network = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    random, path = np.random.default_rng(0), tmp_path / "resnet.onnx"
    images, labels = random.standard_normal((4, 3, 96, 96), np.float32), np.int64([1, 5, 9, 700])
    options = {"input_names": ["images"], "output_names": ["logits"], "optimize": False}
    torch.onnx.export(network.eval(), (torch.from_numpy(images),), path, **options)

    bindings = rt.Bindings()
    model = load(path, trainable=True, bindings=bindings).functions["main"]
    state = {n: t.numpy() for n, t in network.state_dict().items() if t.is_floating_point()}
    assert sorted(bindings) == sorted(state)
    g = GraphBuilder(model.clone("fit"))
    chances = g.log_softmax(g.function.output_values["logits"])
    picks = g.constant("labels", labels[:, None])
    loss = g.neg(g.mean(g.gather_elements(chances, picks, 1), [0, 1]))
    g.save("loss", loss)
    step = g.differentiate(loss, 1e-6, optimizer=AdamW(), statistics_momentum=0.1)
    bindings.allocate(step)
    program = rt.compile(step, "c")

    optimizer = torch.optim.AdamW(network.train().parameters(), 1e-6)
    for _ in range(3):
        expected = network(torch.from_numpy(images), labels=torch.from_numpy(labels)).loss
        optimizer.zero_grad()
        expected.backward()
        optimizer.step()
        found = program.run({"images": images}, bindings)["loss"]
        assert found == pytest.approx(expected.item(), rel=2e-3)
    assert {program.executor.engine(inst) for inst in program.ir.body} == {"c"}
    for name, array in state.items():
        assert np.linalg.norm(bindings[name] - array) < 2e-3 * np.linalg.norm(array), name

    export(model, tmp_path / "tuned.onnx", bindings)
    wanted = network.eval()(torch.from_numpy(images)).logits.detach().numpy()
    found = peer(tmp_path / "tuned.onnx", {"images": images})["logits"]
    np.testing.assert_allclose(found, wanted, rtol=0, atol=2e-3 * np.abs(wanted).max())
