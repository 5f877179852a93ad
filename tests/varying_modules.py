"""Functions with sizes that vary or functions as members, each with feeds and their results."""

import numpy as np

import nodegen_runtime as rt
from helpers import new_builder
from nodegen_ops import GraphBuilder


def builder_of(name):
    return GraphBuilder(rt.Module().create_function(name))


def numbers(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape) % 5 - 2


def expressions():
    g, batch, n = new_builder(), rt.Dim("batch", 8, min=1), rt.Dim("n", example=6)
    x = g.placeholder("x", "float32", (batch, n))
    wide = g.concat([x, x, g.splat((batch, 1), n)], 1)
    g.save("flat", g.reshape(wide, (batch * (2 * n + 1),)))
    g.save("half", g.slice(x, [0, 0], [batch, n // 2]))

    def run(x):
        wide = np.concatenate([x, x, np.full((len(x), 1), x.shape[1], "f")], 1)
        return {"x": x}, {"flat": wide.ravel(), "half": x[:, : x.shape[1] // 2]}

    return g.function, [run(numbers(2, 5)), run(numbers(3, 2))]


def searches():
    g = new_builder()
    x = g.placeholder("x", "float32", (rt.Dim("n"),))
    kept = g.compress(x, g.gt(x, 0), rt.Dim("kept", 50))
    g.save("distinct", g.unique(kept, "distinct").values)
    g.save("count", g.sum(g.splat(g.nonzero(x, "count").shape, 1), [0, 1]))

    def run(x):
        return {"x": x}, {"distinct": np.unique(x[x > 0]), "count": np.float32((x != 0).sum())}

    return g.function, [run(numbers(9)), run(numbers(3))]


def branches():
    """The branches are one function, which has a constant and takes a size from outside."""
    n, b = rt.Dim("n", example=4), builder_of("pad")
    row = b.placeholder("row", "float32", (rt.Dim("m"),))
    b.save("padded", b.concat([b.mul(row, b.constant("scale", np.float32([3]))), b.splat((n,), 1)]))
    body = rt.Body(b.function)
    g = new_builder()
    x, flag = g.placeholder("x", "float32", (n,)), g.placeholder("flag", "bool", ())
    longer = body.with_sizes((2 * n + 1,))
    (y,) = g.branch(flag, [x], then_branch=body, else_branch=longer, found=["length"])
    g.save("y", y)

    def run(x, flag):
        ones = np.ones(len(x) if flag else 2 * len(x) + 1, "f")
        return {"x": x, "flag": np.bool_(flag)}, {"y": np.concatenate([3 * x, ones])}

    return g.function, [run(numbers(3), True), run(numbers(2), False)]


def loops():
    """A Scan that sums a vector, in a Loop that doubles it."""
    s = builder_of("add")
    total = s.add(s.placeholder("total", "float32", ()), s.placeholder("item", "float32", ()))
    s.save("next", total)
    b = builder_of("double")
    b.placeholder("step", "int64", ())
    row = b.placeholder("row", "float32", (3,))
    (total,) = b.scan([row], [b.scalar(0, "float32")], body=s.function)
    b.save("goes_on", b.lt(total, 20))
    b.save("next", b.add(row, row))
    b.save("total", total)
    g = new_builder()
    x, count = g.placeholder("x", "float32", (3,)), g.placeholder("count", "int64", ())
    last, totals = g.loop(count, True, [x], body=b.function, found=["steps"])
    g.save("last", last)
    g.save("totals", totals)

    def run(count, totals):
        x = np.float32([1, 2, 3])
        expected = {"last": x * 2 ** len(totals), "totals": np.float32(totals)}
        return {"x": x, "count": np.int64(count)}, expected

    return g.function, [run(9, [6, 12, 24]), run(2, [6, 12]), run(0, [])]


FUNCTIONS = [expressions, searches, branches, loops]


def doubling(depth):
    """Each level has the one below as both branches. Written out, it has 2**depth functions."""
    body = None
    for level in range(depth + 1):
        g = builder_of("main" if level == depth else "level")
        flag, x = g.placeholder("flag", "bool", ()), g.placeholder("x", "float32", (1,))
        step = g.constant("step", np.float32([1]))
        if level < depth:
            step = g.placeholder("step", "float32", (1,))
        if body:
            (x,) = g.branch(flag, [flag, x, step], then_branch=body, else_branch=body)
        g.save("y", g.add(x, step))
        body = rt.Body(g.function) if level < depth else None
    return g.function, [({"flag": np.True_, "x": np.float32([0])}, {"y": np.float32([depth + 1])})]


def check_runs(subject, runs, **options):
    program = rt.compile(subject, **options)
    for feeds, expected in runs:
        found = program.run(feeds)
        assert found.keys() == expected.keys()
        for name, array in expected.items():
            np.testing.assert_array_equal(found[name], array, strict=True)
