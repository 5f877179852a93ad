"""Photographs and sentences, to calibrate quantized models on and to judge them by."""

import re
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import skimage.data
import sklearn.datasets
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from PIL import Image
from tokenizers import Tokenizer

_SKIMAGE = Path(skimage.data.__file__).parent
_SKLEARN = Path(sklearn.datasets.__file__).parent / "images"
# The two packages credit these photographs. None is in two sets.
PHOTOGRAPHS = {
    "calibration": [
        _SKLEARN / "china.jpg",
        _SKIMAGE / "astronaut.png",
        _SKIMAGE / "coffee.png",
        _SKIMAGE / "grass.png",
    ],
    "held out": [
        _SKLEARN / "flower.jpg",
        _SKIMAGE / "chelsea.png",
        _SKIMAGE / "motorcycle_left.png",
        _SKIMAGE / "rocket.jpg",
        _SKIMAGE / "camera.png",
        _SKIMAGE / "coins.png",
    ],
    "no everyday scenes": [
        _SKIMAGE / name
        for name in (
            *("brick.png", "moon.png", "hubble_deep_field.jpg", "retina.jpg"),
            *("ihc.png", "page.png", "color.png", "gravel.png"),
        )
    ],
}
SENTENCES = {
    "calibration": [
        "The ferry leaves at seven, unless the fog is too thick.",
        "How do I reset my password?",
        "Interest rates rose by a quarter of a point in March, surprising most economists.",
        "She planted tomatoes, basil and two rows of beans.",
        "A compiler translates a program before it runs.",
        "No.",
        "The goalkeeper saved a penalty in the 93rd minute and the match ended level.",
        "Take one tablet twice a day, with food.",
        "Volcanic ash closed the airport for three days.",
        "I loved the first half of the film, but the ending made no sense at all!",
        "Where can I buy a second-hand bicycle near the station?",
        "The treaty was signed in 1648 after four years of talks.",
        "Whales sing to each other across hundreds of kilometres of open water.",
        "Please find the invoice attached; payment is due within thirty days.",
        "Every even number greater than two seems to be the sum of two primes.",
        "good morning",
    ],
    "held out": [
        "The museum is closed on Mondays.",
        "Why does bread go stale faster in the fridge?",
        "Our server crashed twice last night, and the logs show nothing unusual.",
        "A small dog is chasing a red ball across the lawn.",
        "The court ruled that the contract had never been valid.",
        "Thanks!",
        "Glaciers carve wide valleys, while rivers cut narrow ones.",
        "He has played the cello since he was six years old.",
        "Cheap flights to Lisbon in October",
        "Antibiotics do not work against viruses, so they will not cure a cold.",
        "The election will go to a second round, as no candidate won half of the votes.",
        "Stir the sauce gently until it thickens, then take it off the heat.",
        "What is the tallest building in the world?",
        "This phone's battery barely lasts until lunch.",
        "Light from the sun takes about eight minutes to reach us.",
        "They argued for an hour and then agreed that both had been wrong.",
    ],
}
TOKENS = 24


def images(which: str, crops: int = 8) -> NDArray[np.float32]:
    """Seeded square crops of each photograph, as [count, 3, 224, 224] in ImageNet's scaling."""
    random, found = np.random.default_rng(0), []
    for path in PHOTOGRAPHS[which]:
        photograph = Image.open(path).convert("RGB")
        for _ in range(crops):
            side = int(min(photograph.size) * random.uniform(0.6, 1))
            left, top = (int(random.integers(size - side + 1)) for size in photograph.size)
            found.append(photograph.resize((224, 224), box=(left, top, left + side, top + side)))
    return _scaled(found)


def shifted_images(count: int = 32) -> NDArray[np.float32]:
    """Shifts of one photograph by a pixel each, which are poor samples."""
    photograph = Image.open(_SKLEARN / "china.jpg").convert("RGB").resize((384, 256))
    return _scaled([photograph.crop((60 + n, n // 2, 284 + n, 224 + n // 2)) for n in range(count)])


def _scaled(found: list[Image.Image]) -> NDArray[np.float32]:
    scaled = (np.array(found) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.ascontiguousarray(scaled.transpose(0, 3, 1, 2), np.float32)


def sentences(which: str) -> dict[str, NDArray[np.int64]]:
    return _tokens(SENTENCES[which])


def technical_sentences(which: str, count: int = 256) -> dict[str, NDArray[np.int64]]:
    """Sentences of Python's language reference. The two sets take turns through it."""
    parts = dict.fromkeys(re.split(r"(?<=\.) ", " ".join(" ".join(topics.values()).split())))
    plain = [each for each in parts if re.fullmatch(r"[A-Z][\w ,;()\"-]+\.", each)]
    return _tokens(plain[which != "calibration" :: 2][:count])


def _tokens(texts: list[str]) -> dict[str, NDArray[np.int64]]:
    """MiniLM's three inputs, as [count, TOKENS]."""
    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.enable_truncation(TOKENS)
    tokenizer.enable_padding(length=TOKENS)
    encoded = tokenizer.encode_batch(texts)
    return {
        "input_ids": np.array([each.ids for each in encoded], np.int64),
        "attention_mask": np.array([each.attention_mask for each in encoded], np.int64),
        "token_type_ids": np.array([each.type_ids for each in encoded], np.int64),
    }


def embeddings(states: NDArray[np.float32], mask: NDArray[np.int64]) -> NDArray[np.float64]:
    """The mean of each sentence's token states, of length 1."""
    sums = (states * mask[..., None]).sum(axis=1, dtype=np.float64)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def prose(which: str) -> str:
    """Public text: scikit-learn's accounts of its data sets, or Python's language reference."""
    if which == "calibration":
        texts = [path.read_text() for path in sorted(_SKLEARN.with_name("descr").glob("*.rst"))]
    else:
        texts = [topics[name] for name in ("objects", "execmodel", "import", "exceptions", "types")]
    return " ".join(" ".join(texts).split())
