"""`torch.compile` with the backend nodegen, beside Inductor, and the cost of calling an op.

Each backend gets a new process and an empty cache. A small model first makes it do what it does
only once.
"""

import json
import os
import subprocess
import sys
import tempfile
import timeit
from functools import partial

import torch

import nodegen_ops.torch
from timing import fastest, report, seconds
from torch_models import MODELS, model_and_inputs

BACKENDS = "nodegen", "inductor"


def infer(model, inputs):
    with torch.no_grad():
        return model(*inputs)


def step(model, inputs):
    model(*inputs).square().mean().backward()


def measure(backend):
    """Prints the seconds of the first and of later calls, for inference and for a training step."""
    # Without these, Dynamo would leave the recurrent and the routed model to eager PyTorch.
    torch._dynamo.config.allow_rnn = torch._dynamo.config.capture_dynamic_output_shape_ops = True
    small = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.GELU(), torch.nn.Linear(7, 5))
    step(torch.compile(small, backend=backend), [torch.randn(2, 3, 9, 9)])
    for name in MODELS:
        model, inputs = model_and_inputs(name)
        torch._dynamo.reset()
        compiled, times = torch.compile(model, backend=backend), []
        for work in (infer, step):
            call = partial(work, compiled.train(work is step), inputs)
            times += [seconds(call), *fastest(call, repeats=7)]
        print(json.dumps(times), flush=True)


def times_of(backend):
    with tempfile.TemporaryDirectory() as cache:
        names = dict.fromkeys(["XDG_CACHE_HOME", "TORCHINDUCTOR_CACHE_DIR"], cache)
        command = [sys.executable, "-c", f"import pytorch; pytorch.measure({backend!r})"]
        said = subprocess.check_output(command, env=os.environ | names, text=True)
    return list(map(json.loads, said.splitlines()))


def main():
    for name, ours, theirs in zip(MODELS, *map(times_of, BACKENDS), strict=True):
        for place, work in enumerate(["inference", "a training step"]):
            first, later = zip(ours[2 * place :][:2], theirs[2 * place :][:2], strict=True)
            report(f"{name}, {work}: the first call", *first, "s", 0.5)
            report(f"{name}, {work}: later calls", *(1e3 * each for each in later), "ms", 1)
    for tracks in (False, True):
        call = partial(nodegen_ops.torch.leaky_relu, torch.randn(8, requires_grad=tracks), 0.2)
        least = min(timeit.repeat(call, number=1000, repeat=9)) * 1e3
        print(f"An op on 8 elements, {'with' if tracks else 'without'} autograd: {least:.0f} µs")
