"""One of each kind of C kernel, with types, sizes and members drawn at random.

`python tests/random_kernels.py COUNT [NAME...]` checks so many seeds on those of TARGETS, or all.
They need Clang, a GCC for aarch64 and QEMU. A target with an instruction that this processor
lacks is built for the widest that it has.
"""

import sys
from functools import partial

import numpy as np

from c_cases import Cases, in_numpy
from c_harness import Isolated
from helpers import run
from nodegen_runtime.tensor import as_dtype

SANITIZED = "-fsanitize=address,undefined -fno-sanitize-recover=all -march=native"
ARM = "aarch64-linux-gnu-gcc -static -march="
TARGETS = {
    "native": (f"gcc {SANITIZED}", ""),
    "no-amx": (f"gcc {SANITIZED} -mno-amx-int8", ""),
    "no-vnni": (f"gcc {SANITIZED} -mno-amx-int8 -mno-avx512vnni -mno-avx512bf16 -mno-avxvnni", ""),
    "avx-vnni": (f"gcc {SANITIZED} -mno-avx512f", ""),
    "avx2": (f"gcc {SANITIZED} -mno-avx512f -mno-avxvnni", ""),
    "sse": (f"gcc {SANITIZED} -mno-avx", ""),
    "plain": ("gcc -march=x86-64 -U__SSE2__", ""),
    "clang": ("clang -march=native", ""),
    "clang-avx2": ("clang -march=native -mno-avx512f", ""),
    "neon": (f"{ARM}armv8-a", "qemu-aarch64"),
    "neon-dot": (f"{ARM}armv8.2-a+dotprod", "qemu-aarch64"),
    "neon-bfloat16": (f"{ARM}armv8.6-a", "qemu-aarch64"),
}
BYTES = ("int8", "uint8")
HALF_ERRORS = {"float16": 2e-3, "bfloat16": 1.6e-2}
"""Two steps of the largest result, since a sum that is added in another order may round apart."""


def _either(cases, *shape, dtype="float32"):
    return cases.choice(cases.weights, cases.input)(*shape, dtype=dtype)


def _partner(cases, value):
    shape = value.shape[cases.random.integers(value.ndim) :]
    return cases.input(*[size if cases.coin() else 1 for size in shape], dtype=value.dtype)


def _with_epilogue(cases, value):
    g = cases.g
    return g.leaky_relu(g.sub(_partner(cases, value), g.mul(value, _partner(cases, value))))


def _window(cases):
    """The sizes of an image, the kernels, and the other members."""
    rank = cases.size(3)
    kernels, strides, dilations = ([cases.size(most) for _ in range(rank)] for most in (4, 3, 2))
    sizes = [kernel * 2 + cases.size(60 // rank**2) for kernel in kernels]
    pads = [int(cases.random.integers(kernel)) for kernel in kernels * 2]
    members = {"strides": strides, "pads": pads, "dilations": dilations, "layout": "NHWC"}
    return sizes, kernels, members


def _groupings(cases):
    """The groups, and the inputs and outputs of each: plain or grouped, and then depthwise."""
    return [(cases.size(3), cases.size(70), cases.size(90)), (cases.size(90), 1, 1)]


def add_floats(cases):
    g, x, size, coin = cases.g, cases.input, cases.size, cases.coin
    m, k, n, batch, flips = size(300), size(900), size(200), size(3), (coin(), coin())
    lhs, rhs = (k, m) if flips[0] else (m, k), (n, k) if flips[1] else (k, n)
    product = g.matmul(x(*[batch] * coin(), *lhs), _either(cases, *[batch] * coin(), *rhs), *flips)
    cases.save(_with_epilogue(cases, product))

    sizes, kernels, window = _window(cases)
    for group, depth, outputs in _groupings(cases):
        image = x(size(2), *sizes, group * depth)
        filter = _either(cases, group * outputs, *kernels, depth)
        cases.save(_with_epilogue(cases, g.convolution(image, filter, group=group, **window)))
    cases.save(g.max_pool(image, kernels, ceil_mode=coin(), **window).result)
    cases.save(g.avg_pool(image, kernels, ceil_mode=coin(), count_include_pads=coin(), **window))

    image = x(size(2), 4 + size(40), 9 + size(40), 16 * size(6))
    filter, pads = _either(cases, size(130), 3, 3, image.shape[-1]), cases.random.integers(
        3, size=4
    )
    cases.save(_with_epilogue(cases, g.convolution(image, filter, pads=pads, layout="NHWC")))

    heads, queries, keys, depth = size(5), size(90), size(150), size(70)
    shared = heads if coin() else 1
    scores = g.matmul(x(batch, heads, queries, depth), x(batch, shared, keys, depth), False, True)
    weights = g.softmax(g.add(g.mul(scores, 0.1), _partner(cases, scores)))
    cases.save(g.transpose(g.matmul(weights, x(shared, keys, size(80))), [0, 2, 1, 3]))

    block = x(size(5), size(40), size(40), size(40))
    cases.save(_with_epilogue(cases, block), g.concat([block, block], size(3)))
    cases.save(g.transpose(block, cases.random.permutation(4)))
    cases.save(g.softmax(block, size(3)), g.log_softmax(block))


def _zero_points(cases, shape, dtype):
    if cases.coin():
        return _either(cases, *shape, dtype=dtype)
    return cases.g.splat(shape, cases.choice(0, 100, 128 if dtype == "uint8" else -128), dtype)


def _requantized(cases, sums):
    g, dtype = cases.g, cases.choice(*BYTES, "int16")
    scale = g.constant("scale", cases.random.uniform(1e-4, 3e-3, sums.shape[-1]).astype(np.float32))
    biased = g.add(sums, g.constant("bias", cases.random.integers(-999, 999, sums.shape[-1], "i4")))
    return g.requantize(biased, scale, _either(cases, dtype=dtype)) if cases.coin() else biased


def add_integers(cases):
    g, size, coin = cases.g, cases.size, cases.coin
    m, k, n, batch = size(300), size(2000), size(200), [size(3)]
    left, right = cases.choice(*BYTES), cases.choice(*BYTES)
    lhs, rhs = cases.input(*batch * coin(), m, k, dtype=left), _either(
        cases, *batch * coin(), k, n, dtype=right
    )
    zeros = _zero_points(cases, [*batch * coin(), m], left), _zero_points(
        cases, [*batch * coin(), n], right
    )
    cases.save(_requantized(cases, g.matmul_integer(lhs, rhs, *zeros)))

    sizes, kernels, window = _window(cases)
    for group, depth, outputs in _groupings(cases):
        left, right = cases.choice(*BYTES), cases.choice(*BYTES)
        image = cases.input(size(2), *sizes, group * depth, dtype=left)
        filter = _either(cases, group * outputs, *kernels, depth, dtype=right)
        zeros = _zero_points(cases, [], left), _zero_points(cases, [group * outputs], right)
        sums = g.convolution_integer(image, filter, *zeros, group=group, **window)
        cases.save(_requantized(cases, sums))
    pool = g.max_pool(image, kernels, ceil_mode=coin(), **window)
    cases.save(
        *pool[: size(2)], g.lookup(image, _either(cases, 256, dtype=cases.choice(*BYTES, "int16")))
    )


def add_narrow_weights(cases):
    g, size, coin = cases.g, cases.size, cases.coin
    for dtype, share in HALF_ERRORS.items():
        m, k, n, flip = size(100), size(450) * size(2), size(150), coin()
        weights = _either(cases, *((n, k) if flip else (k, n)), dtype=dtype)
        product = g.matmul(cases.input(m, k, dtype=dtype), weights, False, flip)
        cases.save(g.add(product, _partner(cases, product)), share=share)
        sizes, kernels, window = _window(cases)
        group, depth, outputs = cases.choice(*_groupings(cases))
        image = cases.input(size(2), *sizes, group * depth, dtype=dtype)
        filter = _either(cases, group * outputs, *kernels, depth, dtype=dtype)
        bias = cases.weights(group * outputs, dtype=dtype)
        cases.save(g.relu(g.convolution(image, filter, bias, group=group, **window)), share=share)

    for m in (size(4), 4 + size(60)):
        dtype, flip = cases.choice(*BYTES, "int4", "uint4", "int2", "uint2"), coin()
        block, blocks, n = 8 * size(16), size(12), size(150)
        k = block * blocks - (8 if coin() and block > 8 else 0)
        shape, each = ((n, k), (n, blocks)) if flip else ((k, n), (blocks, n))
        if coin():
            levels = (
                cases.weights(*shape, dtype=dtype),
                cases.weights(*each),
                cases.weights(*each, dtype=dtype),
            )
            weights = g.dequantize_blocks(*levels, block, int(flip))
        else:
            each = cases.choice((), (n, 1) if flip else (n,))
            weights = g.dequantize(
                cases.weights(*shape, dtype=dtype),
                cases.weights(*each),
                cases.weights(*each, dtype=dtype),
            )
        cases.save(_with_epilogue(cases, g.matmul(cases.input(m, k), weights, False, flip)))


def add_reductions(cases):
    g = cases.g
    for dtype in (
        "float32",
        cases.choice("float64", "float16", "int32", "int64", "uint8", "int16"),
    ):
        shape = cases.random.permutation([cases.size(most) for most in (3, 10, 60, 600)]).tolist()
        value = cases.input(*shape, dtype=dtype)
        for reduce in [g.sum, cases.choice(g.amax, g.amin), *[g.mean] * ("float" in dtype)]:
            terms = g.mul(value, _partner(cases, value)) if cases.coin() else value
            axes = [axis for axis in range(4) if cases.coin()]
            cases.save(reduce(terms, axes, cases.coin()), share=HALF_ERRORS.get(dtype, 1e-6))


def add_gradients(cases):
    g, x = cases.g, cases.input
    sizes, kernels, window = _window(cases)
    for group, depth, outputs in _groupings(cases):
        image, filter = x(cases.size(6), *sizes, group * depth), x(group * outputs, *kernels, depth)
        result = g.convolution(image, filter, group=group, **window)
        loss = g.sum(g.mul(result, x(*result.shape)), range(result.ndim))
        cases.save(*g.gradients(loss, [image, filter]))
    for pooled in (
        g.max_pool(image, kernels, **window).result,
        g.avg_pool(image, kernels, **window),
    ):
        cases.save(*g.gradients(g.sum(g.mul(pooled, x(*pooled.shape)), range(image.ndim)), [image]))


def _with_outliers(cases, array):
    """A few elements, lines or planes become far larger, far smaller or zero."""
    for _ in range(cases.size(4)):
        place = [cases.choice(slice(None), *cases.random.integers(n, size=2)) for n in array.shape]
        array[tuple(place)] *= cases.choice(0, *10 ** cases.random.uniform(-4, 8, 3))
    return array


def add_outliers(cases):
    """Each result is held to the size of its own terms, which a large neighbour must not spoil."""
    g, size, coin = cases.g, cases.size, cases.coin
    for _ in range(3):
        image = cases.numbers((size(2), 4 + size(40), 9 + size(40), 16 * size(6)))
        filter = cases.numbers((size(130), 3, 3, image.shape[-1]))
        _with_outliers(cases, cases.choice(image, image, filter))
        filter *= cases.random.random(filter.shape) < cases.choice(0.3, 1)
        members = {"pads": cases.random.integers(3, size=4), "layout": "NHWC"}
        terms = run(partial(_convolution, **members), np.abs(image), np.abs(filter))
        weights = g.constant("w", filter) if coin() else cases.feed(filter)
        cases.save(g.convolution(cases.feed(image), weights, **members), share=1e-3, scale=terms)

    queries, keys, depth, flip = size(90), size(150), size(70), coin()
    scales, apart = 10 ** cases.random.uniform(-3, 1, 2), 10 ** cases.random.uniform(-30, 30)
    query = cases.numbers((2, depth, queries) if flip else (2, queries, depth)) * (
        apart / scales[0]
    )
    key = cases.numbers((2, depth, keys)) / (apart * scales[1] * depth**0.5)
    query, key = (
        g.mul(cases.feed(array.astype(np.float32)), float(scale))
        for array, scale in zip((query, key), scales, strict=True)
    )
    cases.save(g.matmul(g.softmax(g.matmul(query, key, flip)), cases.input(2, keys, size(80))))

    m, k, n = size(40), 2 * size(100), size(70)
    exponents = cases.choice((-128, 110), (110, -128))
    left, right = (
        (cases.numbers(shape) * 2.0**exponent).astype(as_dtype("bfloat16"))
        for shape, exponent in zip([(m, k), (k, n)], exponents, strict=True)
    )
    weights = g.constant("w", right) if coin() else cases.feed(right)
    cases.save(g.matmul(cases.feed(left), weights), share=HALF_ERRORS["bfloat16"])


def _convolution(g, image, filter, **members):
    return g.convolution(image, filter, **members)


FAMILIES = (add_floats, add_integers, add_narrow_weights, add_reductions, add_gradients)
ALL_FAMILIES = (*FAMILIES, add_outliers)


def check(seed, backend, families=FAMILIES):
    cases = Cases(seed)
    for add in families:
        add(cases)
    assert not in_numpy(cases.check(backend))


if __name__ == "__main__":
    for place, name in enumerate(sys.argv[2:] or TARGETS):
        count = int(sys.argv[1])
        for seed in range(place * count, (place + 1) * count):
            print(name, seed, flush=True)
            check(seed, Isolated(*TARGETS[name]), ALL_FAMILIES)
