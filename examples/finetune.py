"""Fine-tunes MiniLM to sort a shop's messages, and exports it for onnxruntime.

It loads the ONNX model with trainable weights, adds a head, and trains all of it with AdamW on the
C backend. The first run downloads the model. It needs `pip install ".[models]"`.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import nodegen_ops.onnx
import nodegen_runtime as rt
from nodegen_ops import GraphBuilder
from nodegen_toolkit.training import AdamW

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
BATCH, STEPS, PEAK_RATE, WARM_UP_STEPS = 8, 30, 2e-4, 3
WEIGHT_DECAY, CLIP_NORM = 0.01, 1.0
HELD_OUT = 4
"""The last messages of each topic, which training does not see."""
# The messages are model-written and model-labelled.
MESSAGES = {
    "billing": [
        "I was charged twice for the same order.",
        "Can you send me an invoice with my company's name on it?",
        "My card was declined, though there is money in the account.",
        "The discount code did not lower the total.",
        "Why is there a fee of three euros on my statement?",
        "I would like to pay by bank transfer.",
        "The tax on this receipt looks wrong.",
        "When will the refund reach my account?",
        "You took more money than the price that was shown.",
        "Please stop the monthly payments.",
        "Can I split the cost over two cards?",
        "The bill lists an item that I never bought.",
    ],
    "delivery": [
        "My parcel has not arrived yet.",
        "The tracking page has shown nothing new since Monday.",
        "Can the courier leave the box with my neighbour?",
        "Do you ship to Iceland?",
        "It went to my old address.",
        "I will be away on Friday, so can it come on Saturday?",
        "The driver says that nobody was home, but I was.",
        "How long does express shipping take?",
        "Where is my package?",
        "Could you send it to a pickup point instead?",
        "The order has been stuck at customs for a week.",
        "It was due yesterday and I am still waiting.",
    ],
    "defect": [
        "The kettle leaks from the bottom.",
        "The screen flickers and then goes black.",
        "One leg of the chair snapped on the first day.",
        "The battery is flat after ten minutes.",
        "There is no sound from the left speaker.",
        "The zip on the jacket is stuck.",
        "It smells of burning when I switch it on.",
        "The paint is already peeling off.",
        "The lamp does not turn on.",
        "A crack runs right across the lid.",
        "The motor rattles and stops.",
        "Two of the buttons do nothing.",
    ],
}

Feeds = dict[str, Any]


def load_classifier() -> tuple[rt.Function, rt.Bindings]:
    """MiniLM with a new head, which gives `logits`, and the weights of both."""
    path, bindings = hf_hub_download(REPOSITORY, "onnx/model.onnx"), rt.Bindings()
    shapes = {
        "batch_size": rt.Dim("batch", min=1, example=BATCH),
        "sequence_length": rt.Dim("tokens", min=2, max=512, example=16),
    }
    module = nodegen_ops.onnx.load(path, shapes, trainable=True, bindings=bindings)
    model = module.functions["main"]
    hidden = model.output_values["last_hidden_state"]
    model.erase_output("last_hidden_state")

    g = GraphBuilder(model)
    batch, tokens, width = hidden.shape
    mask = g.convert_to(module.placeholders["attention_mask"].result, "float32")
    mask = g.reshape(mask, [batch, tokens, 1])
    pooled = g.div(g.sum(g.mul(hidden, mask), [1]), g.sum(mask, [1]))
    head = {
        "head.weight": np.random.default_rng(0).normal(0, 0.02, (width, len(MESSAGES))),
        "head.bias": np.zeros(len(MESSAGES)),
    }
    bindings.update({name: array.astype(np.float32) for name, array in head.items()})
    weight, bias = (
        g.placeholder(name, "float32", head[name].shape, trainable=True) for name in head
    )
    g.save("logits", g.fully_connected(pooled, weight, bias))
    return model, bindings


def training_step(model: rt.Function) -> rt.Function:
    """The loss goes into a copy, so that the model itself needs no labels."""
    g = GraphBuilder(model.clone("fit"))
    logits = g.function.output_values["logits"]
    labels = g.placeholder("labels", "int64", logits.shape[:1])
    chances = g.gather_elements(g.log_softmax(logits), g.reshape(labels, [-1, 1]), 1)
    loss = g.neg(g.mean(chances, [0, 1]))
    g.save("loss", loss)
    rate = g.placeholder("rate", "float32", ())
    step = g.differentiate(
        loss, rate, optimizer=AdamW(weight_decay=WEIGHT_DECAY), clip_norm=CLIP_NORM
    )
    model.module.erase_function(g.function)
    return step


def load_tokenizer() -> Tokenizer:
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()  # to the longest of each batch
    return tokenizer


def encode(tokenizer: Tokenizer, texts: Sequence[str]) -> Feeds:
    rows = tokenizer.encode_batch(list(texts))
    return {
        "input_ids": np.array([row.ids for row in rows], np.int64),
        "attention_mask": np.array([row.attention_mask for row in rows], np.int64),
        "token_type_ids": np.array([row.type_ids for row in rows], np.int64),
    }


def labelled(part: slice) -> tuple[Any, Any]:
    """That part of each topic's messages, and their labels."""
    pairs = [(text, label) for label, texts in enumerate(MESSAGES.values()) for text in texts[part]]
    return np.array([text for text, _ in pairs]), np.array([label for _, label in pairs], np.int64)


def batches(tokenizer: Tokenizer, steps: int) -> Iterator[Feeds]:
    """The feeds of each step. The learning rate rises, and then falls towards zero."""
    (texts, labels), random = labelled(slice(-HELD_OUT)), np.random.default_rng(0)
    for step in range(steps):
        picks = random.choice(len(texts), BATCH, replace=False)
        rate = PEAK_RATE * min((step + 1) / WARM_UP_STEPS, 1 - step / steps)
        feeds = encode(tokenizer, texts[picks].tolist())
        yield feeds | {"labels": labels[picks], "rate": np.float32(rate)}


def main(arguments: Sequence[str] | None = None) -> tuple[float, float]:
    """Gives the held-out accuracy, and how far onnxruntime's logits are from ours."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--out", type=Path, default=Path("finetuned.onnx"))
    args = parser.parse_args(arguments)

    tokenizer, (model, bindings) = load_tokenizer(), load_classifier()
    step = training_step(model)
    bindings.allocate(step)
    train = rt.compile(step, "c")
    for number, feeds in enumerate(batches(tokenizer, args.steps), 1):
        outputs = train.run(feeds, bindings)
        loss, norm = outputs["loss"], outputs["gradient_norm"]
        print(f"step {number}: loss {loss:.4f}, gradient norm {norm:.3f}")

    texts, labels = labelled(slice(-HELD_OUT, None))
    feeds = encode(tokenizer, texts.tolist())
    ours = rt.compile(model, "c").run(feeds, bindings)["logits"]
    accuracy = float(np.mean(ours.argmax(1) == labels))
    print(f"{accuracy:.0%} of {len(labels)} held-out messages are right")

    nodegen_ops.onnx.export(model, args.out, bindings)
    (theirs,) = onnxruntime.InferenceSession(args.out).run(["logits"], feeds)
    difference = float(np.abs(ours - theirs).max())
    verdict = "the same" if np.array_equal(ours.argmax(1), theirs.argmax(1)) else "different"
    print(f"onnxruntime's predictions from {args.out} are {verdict}")
    print(f"Its logits are within {difference:.1e} of ours")
    return accuracy, difference


if __name__ == "__main__":
    main()
