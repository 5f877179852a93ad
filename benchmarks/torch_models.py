"""Nine small models of different kinds, with random weights, and inputs for each."""

import torch
import transformers as hf
from torch import nn
from torch.nn import functional


class Picking(nn.Module):
    """A model of `transformers` that takes its inputs in order, and gives one tensor."""

    def __init__(self, model, *names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True))).logits


def words(*shape):
    return torch.randint(3, 1000, shape)


def convnext():
    config = hf.ConvNextConfig(depths=[1, 1, 2, 1], hidden_sizes=[48, 96, 192, 384], num_labels=100)
    return Picking(hf.ConvNextForImageClassification(config), "pixel_values"), [(2, 3, 128, 128)]


def swin():
    config = hf.SwinConfig(
        image_size=112, embed_dim=48, depths=[2, 2], num_heads=[3, 6], num_labels=100
    )
    return Picking(hf.SwinForImageClassification(config), "pixel_values"), [(2, 3, 112, 112)]


def segformer():
    config = hf.SegformerConfig(depths=[1, 1, 1, 1], num_labels=20)
    return Picking(hf.SegformerForSemanticSegmentation(config), "pixel_values"), [(2, 3, 128, 128)]


def t5():
    config = hf.T5Config(
        vocab_size=1000, d_model=256, d_kv=32, d_ff=512, num_layers=2, use_cache=False
    )
    model = Picking(hf.T5ForConditionalGeneration(config), "input_ids", "decoder_input_ids")
    return model, [words(2, 48), words(2, 24)]


def whisper():
    sizes = {"encoder_layers": 2, "decoder_layers": 2, "d_model": 192, "max_source_positions": 150}
    tokens = dict.fromkeys(
        ["pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"], 1
    )
    config = hf.WhisperConfig(vocab_size=1000, use_cache=False, **sizes, **tokens)
    model = hf.WhisperForConditionalGeneration(config)
    return Picking(model, "input_features", "decoder_input_ids"), [(2, 80, 300), words(2, 16)]


def mamba():
    config = hf.MambaConfig(vocab_size=1000, hidden_size=128, num_hidden_layers=2, use_cache=False)
    return Picking(hf.MambaForCausalLM(config), "input_ids"), [words(2, 16)]


class UNet(nn.Module):
    def __init__(self, widths=(16, 32, 64)):
        super().__init__()

        def block(inputs, outputs):
            return nn.Sequential(
                nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()
            )

        self.downs = nn.ModuleList(map(block, (3, *widths), widths))
        self.ups = nn.ModuleList(
            nn.ConvTranspose2d(2 * each, each, 2, 2) for each in widths[-2::-1]
        )
        self.merges = nn.ModuleList(block(2 * each, each) for each in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x):
        skips = [self.downs[0](x)]
        for down in self.downs[1:]:
            skips.append(down(functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for up, merge in zip(self.ups, self.merges, strict=True):
            x = merge(torch.cat([up(x), skips.pop()], 1))
        return self.head(x)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(1000, 96), nn.Linear(256, 17)
        self.lstm = nn.LSTM(96, 128, 2, batch_first=True, bidirectional=True)

    def forward(self, tokens):
        return self.head(self.lstm(self.embedding(tokens))[0]).log_softmax(-1)


class Experts(nn.Module):
    """Each token goes through the two experts that a router picks, and no others."""

    def __init__(self, width=256, count=4):
        super().__init__()
        self.router = nn.Linear(width, count)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 2 * width), nn.SiLU(), nn.Linear(2 * width, width))
            for _ in range(count)
        )

    def forward(self, tokens):
        shares, chosen = self.router(tokens).softmax(-1).topk(2)
        mixed = torch.zeros_like(tokens)
        for number, expert in enumerate(self.experts):
            rows, ranks = torch.where(chosen == number)
            mixed.index_add_(0, rows, expert(tokens[rows]) * shares[rows, ranks, None])
        return mixed


MODELS = {
    "ConvNeXt": convnext,
    "Swin": swin,
    "SegFormer": segformer,
    "T5": t5,
    "Whisper": whisper,
    "U-Net": lambda: (UNet(), [(2, 3, 64, 64)]),
    "LSTM tagger": lambda: (Tagger(), [words(4, 40)]),
    "Mamba": mamba,
    "Routed experts": lambda: (Experts(), [(128, 256)]),
}


def model_and_inputs(name):
    """The same each time. An input that is given as a shape gets random floats."""
    torch.manual_seed(0)
    model, inputs = MODELS[name]()
    return model.eval(), tuple(torch.randn(e) if isinstance(e, tuple) else e for e in inputs)
