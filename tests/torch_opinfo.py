"""The operators of PyTorch's OpInfo database, exported and loaded, against PyTorch itself.

An operator loads whole if each of its float32 samples that can be exported does. Values and
gradients are compared for each sample that loads.
"""

import argparse
import io
import logging
import sys
import traceback
import warnings
from collections import Counter
from contextlib import redirect_stderr, suppress
from functools import partial
from multiprocessing import Pool
from random import Random

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import nodegen_ops.torch
import nodegen_runtime as rt
from nodegen_ops import GraphBuilder
from nodegen_toolkit.torch.tensors import to_array

WHOLE, REFUSED, WRONG, NOT_EXPORTED = "whole", "refused", "wrong", "not exported"
OPS = {each.full_name: each for each in op_db if torch.float32 in each.supported_dtypes("cpu")}


class Call(torch.nn.Module):
    """An operator on a sample, whose tensors are the inputs."""

    def __init__(self, op, sample):
        super().__init__()
        self.op, self.name = op.op, op.name
        self.leaves, self.tree = tree_flatten((sample.input, sample.args, sample.kwargs))
        self.places = [n for n, each in enumerate(self.leaves) if isinstance(each, torch.Tensor)]

    def tensors(self):
        return tuple(self.leaves[place].detach() for place in self.places)

    def forward(self, *tensors):
        given = dict(zip(self.places, tensors, strict=True))
        first, rest, named = tree_unflatten(
            [given.get(*e) for e in enumerate(self.leaves)], self.tree
        )
        return [each for each in tree_leaves(self.op(first, *rest, **named)) if each is not None]


def require_close(found, expected, what, slack=0):
    expected = to_array(expected) if isinstance(expected, torch.Tensor) else np.array(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), f"the type of {what}"
    if expected.dtype.kind in "biu":
        return np.testing.assert_array_equal(found, expected, what)
    tolerance = 1e-2 if expected.itemsize < 4 else 1e-4
    found, expected = found.astype("float64"), expected.astype("float64")
    # A sum that cancels keeps only the digits of its terms.
    scale = np.median(np.abs(expected[np.isfinite(expected)])) if np.isfinite(expected).any() else 0
    np.testing.assert_allclose(
        found, expected, tolerance, slack + tolerance * max(scale, 1), err_msg=what
    )


def check_sample(op, sample, backend):
    """Gives whether gradients were compared, or None if PyTorch cannot export the sample."""
    call = Call(op, sample)
    try:
        expected = call(*(each.clone() for each in call.tensors()))
        with redirect_stderr(io.StringIO()):
            program = torch.export.export(call, call.tensors())
    except Exception:
        return None
    function = nodegen_ops.torch.load(program).functions["main"]
    names = program.graph_signature.user_inputs
    feeds = {name: to_array(each) for name, each in zip(names, call.tensors(), strict=True)}
    outputs = list(rt.compile(function, backend).run(feeds).values())
    assert len(outputs) >= len(expected)
    for place, (found, wanted) in enumerate(zip(outputs, expected, strict=False)):
        if "empty" not in op.name:
            require_close(found, wanted, f"output {place}")
    return op.supports_autograd and check_gradients(call, function, feeds, backend)


def torch_gradients(call, chosen, seeds, dtype):
    """For the inputs at some places, in a float type. `seeds` gains the gradient of each output."""
    tensors = [e.to(dtype, copy=True) if e.is_floating_point() else e for e in call.tensors()]
    leaves = [tensors[place].requires_grad_() for place in chosen]
    total = 0
    for place, result in enumerate(call(*tensors)):
        if result.requires_grad:
            total += (result * seeds.setdefault(place, torch.rand_like(result))).sum()
    # A gradient may be sparse, or zeros that have no memory.
    gradients = torch.autograd.grad(total, leaves, materialize_grads=True)
    return [torch.tensor(each.to_dense().numpy(force=True)) for each in gradients]


def our_gradients(function, names, seeds, feeds, backend):
    g, values, loss = GraphBuilder(function), [*function.output_values.values()], 0
    for place, seed in seeds.items():
        # The size of an output may depend on data.
        value = values[place]
        flat = g.constant("seed", to_array(seed).ravel().astype(value.dtype))
        product = value * g.reshape(g.gather(flat, g.arange(value.size)), value.shape)
        loss += g.convert_to(g.sum(product, range(product.ndim)), "float64")
    wanted = [function.module.placeholders[name].result for name in names]
    for name, value in zip(names, g.gradients(loss, wanted), strict=True):
        g.save(f"gradient of {name}", value)
    found = rt.compile(function, backend).run(feeds)
    return [found[f"gradient of {name}"] for name in names]


def check_gradients(call, function, feeds, backend):
    """Gives whether both sides have a gradient."""
    tensors = call.tensors()
    # An operator may have inputs that it refuses to differentiate.
    for count in (len(tensors), 1):
        chosen, seeds = [n for n, e in enumerate(tensors[:count]) if e.is_floating_point()], {}
        with suppress(Exception):
            expected = torch_gradients(call, chosen, seeds, torch.float32)
            break
    else:
        return False
    try:
        found = our_gradients(function, [[*feeds][n] for n in chosen], seeds, feeds, backend)
    except rt.GraphError as error:
        assert "gradient" in str(error), error
        return False
    for number, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        # There is nothing to agree on where the input or PyTorch's gradient is not finite.
        ours = np.where(theirs.isfinite() & tensors[chosen[number]].isfinite(), ours, theirs)
        if not np.allclose(ours, theirs, 1e-4, 1e-4, equal_nan=True):
            if is_no_derivative(call, chosen):
                return False
            # The terms may be so large that float32 loses digits on both sides.
            exact = torch_gradients(call, chosen, seeds, torch.float64)[number]
            rounding = float((theirs - exact).nan_to_num(0, 0, 0).abs().max())
            require_close(ours, theirs, f"the gradient of input {chosen[number]}", 4 * rounding)
    return True


def is_no_derivative(call, chosen):
    """Whether PyTorch's gradient of a scatter differs from its own finite differences."""
    if not call.name.startswith(("as_strided_scatter", "nn.functional.max_unpool")):
        return False
    tensors = [
        e.double().requires_grad_() if n in chosen else e for n, e in enumerate(call.tensors())
    ]
    return not torch.autograd.gradcheck(
        lambda *each: call(*each)[0], tensors, raise_exception=False
    )


def check_op(name, most=None, backend="interpreter"):
    """The outcome, why, and how many samples had their values and their gradients compared."""
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    samples = list(OPS[name].sample_inputs("cpu", torch.float32))
    if most and len(samples) > most:
        samples = Random(name).sample(samples, most)
    outcome, cause, counts = NOT_EXPORTED, "", Counter()
    for sample in samples:
        try:
            with_gradients = check_sample(OPS[name], sample, backend)
        except rt.ModelError as error:
            outcome, cause = REFUSED, cause or str(error).splitlines()[:2][-1].strip()
        except Exception as error:
            where = traceback.extract_tb(error.__traceback__)[-1]
            words = " ".join(
                f"{error!r} in {where.name}:{where.lineno}".replace("\\n", " ").split()
            )
            return WRONG, f"{words[:330]} for {sample.summary()}", counts
        else:
            if with_gradients is not None:
                outcome = WHOLE if outcome == NOT_EXPORTED else outcome
                counts.update(values=1, gradients=int(with_gradients))
    return outcome, cause, counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=OPS, help="the operators (default: all)")
    parser.add_argument("--samples", type=int, help="draw at most so many samples of each")
    parser.add_argument("--backend", default="interpreter")
    parser.add_argument("--jobs", type=int, default=1, help="processes, or 0 for one on each core")
    arguments, totals = parser.parse_args(), Counter()
    check = partial(check_op, most=arguments.samples, backend=arguments.backend)
    with Pool(arguments.jobs or None) as pool:
        for name, (outcome, cause, counts) in zip(
            arguments.names, pool.imap(check, arguments.names), strict=True
        ):
            totals.update({outcome: 1, **counts})
            if cause:
                print(f"{name} is {outcome}: {cause}", flush=True)
    print(", ".join(f"{count} {what}" for what, count in totals.items()))
    sys.exit(bool(totals[WRONG]))
