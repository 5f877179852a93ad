"""Planted faults are found and named, and right backends are let be."""

import numpy as np
import pytest

import nodegen_runtime as rt
from nodegen_ops import AddNode, GraphBuilder, ReluInst, TanhNode
from nodegen_runtime import editing
from nodegen_toolkit.debugging import compare
from wide_graphs import EXTERNALS, wide_graph


class Planted(rt.Backend):
    """Calls `fault(inst, arrays)` after each instruction of one kind."""

    def __init__(self, kind, fault):
        self.kind, self.fault = kind, fault

    def load(self, ir):
        backend = self

        class Executor(rt.Executor):
            def bind(self, inst, arrays):
                step = inst.bind(arrays)
                if inst.kind != backend.kind:
                    return step
                return lambda: (step(), backend.fault(inst, arrays))

        return Executor()


def builder():
    return GraphBuilder(rt.Module().create_function("main"))


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def names(nodes):
    return [node.name for node in nodes]


def spoil_last(inst, arrays):
    arrays[0].reshape(-1)[-1] += 1


def chain():
    """With optimization, all its values take turns in one buffer."""
    g = builder()
    value = g.exp(g.placeholder("x", "float32", (4, 6)), name="first")
    value = g.relu(g.sub(value, g.constant("shift", normal(6)), name="shifted"), name="rectified")
    g.save("y", g.sqrt(g.tanh(value, name="squashed"), name="last"))
    return g.function, {"x": normal(4, 6)}


def quantized_layers():
    g = builder()
    levels = np.random.default_rng(0).integers(-127, 128, (2, 8, 8, 3, 3), np.int8)
    scale, zero = g.constant("scale", np.float32(0.05)), g.constant("zero", np.int8(0))
    value = g.quantize(g.placeholder("x", "float32", (1, 8, 12, 12)), scale, zero)
    for index, name in enumerate(("stem", "head")):
        step = g.constant("step", np.float32(0.002))
        weights = g.dequantize(g.constant("w", levels[index]), step, zero)
        sums = g.convolution(g.dequantize(value, scale, zero), weights, name=name)
        biased = g.add(sums, g.constant("bias", normal(8, 1, 1)))
        value = g.quantize(g.relu(biased), scale, zero, name=f"{name}_levels")
    g.save("y", value)
    return g.function, {"x": normal(1, 8, 12, 12)}


@pytest.mark.parametrize("optimize", [True, False])
def test_a_wrong_kernel_is_named_and_not_what_follows_it(optimize):
    function, feeds = chain()
    found = compare(function, Planted("Tanh", spoil_last), feeds, optimize=optimize)
    assert names(found.difference.group) == ["squashed"]
    assert (found.difference.count, found.difference.error) == (1, pytest.approx(1))
    assert "squashed[3, 5] is " in str(found)
    assert found.output_errors["y"] > 0.1


def test_a_fault_in_a_fused_op_leads_with_the_convolution():
    function, feeds = quantized_layers()

    def drop_a_channel(inst, arrays):
        if "head" in rt.origins(inst):
            arrays[0][..., 3] = 0

    difference = compare(function, Planted("ConvolutionInteger", drop_a_channel), feeds).difference
    assert str(difference).startswith("first difference: head (Convolution)\n")
    assert "stem" not in names(difference.group)


def test_a_wrong_fused_activation_lists_the_group():
    g = builder()
    image, filter = g.placeholder("x", "float32", (1, 2, 6, 6)), normal(3, 2, 3, 3)
    sums = g.convolution(image, g.constant("w", filter), name="layer")
    g.save("y", g.relu(g.add(sums, g.constant("b", normal(3, 1, 1)), name="bias"), name="act"))
    backend = Planted("PackedConvolution", lambda _, arrays: arrays[0].clip(0, 6, out=arrays[0]))
    difference = compare(g.function, backend, {"x": 3 * normal(1, 2, 6, 6)}).difference
    assert (difference.node.name, names(difference.group)) == ("layer", ["layer", "bias", "act"])
    assert "computed together with bias (Add), act (Relu)" in str(difference)


class Tiled(rt.Backend):
    """Takes a tanh four rows at a time. Unless it is right, it copies the rows that are left."""

    def __init__(self, is_right):
        self.is_right = is_right

    def generate(self, irgen, node):
        if not isinstance(node, TanhNode):
            return False
        b = irgen.builder("nodegen_ops")
        ends = irgen.allocate(node.result), irgen.buffer(node.input)
        rows, columns = node.result.shape
        for row in range(0, rows, 4):
            tile = rt.TensorType("float32", (min(4, rows - row), columns))
            views = [b.create_tensor_view(end, tile, 4 * row * columns) for end in ends]
            (b.create_tanh if self.is_right or tile.shape[0] == 4 else b.create_copy)(*views)
        return True


def test_a_wrong_tile_edge_is_found_where_it_is():
    g = builder()
    g.save("y", g.exp(g.tanh(g.neg(g.placeholder("x", "float32", (10, 3))), name="tiled")))
    feeds = {"x": 2 + np.abs(normal(10, 3))}
    assert compare(g.function, Tiled(is_right=True), feeds).difference is None
    difference = compare(g.function, Tiled(is_right=False), feeds).difference
    assert names(difference.group) == ["tiled"]
    assert "the wrong elements lie within [8:10, 0:3]" in str(difference)


@pytest.mark.parametrize(("depth", "differs"), [(1400, False), (1500, True)])
def test_an_accumulator_that_only_a_long_product_overflows(depth, differs):
    def wrap_at_24_bits(inst, arrays):
        arrays[0][...] = (arrays[0] + 2**23) % 2**24 - 2**23

    g = builder()
    one, zero = g.constant("one", np.float32(1)), g.constant("zero", np.int8(0))
    rows = g.dequantize(g.placeholder("x", "int8", (2, depth)), one, zero)
    weights = g.dequantize(g.constant("w", np.full((depth, 3), 77, np.int8)), one, zero)
    g.save("y", g.relu(g.matmul(rows, weights, name="deep")))
    feeds = {"x": np.full((2, depth), 77, np.int8)}
    found = compare(g.function, Planted("MatMulInteger", wrap_at_24_bits), feeds)
    assert (found.difference and found.difference.node.name) == ("deep" if differs else None)


def test_a_kernel_that_raises_is_a_difference():
    function, feeds = chain()
    found = compare(function, Planted("Tanh", lambda inst, arrays: 1 / 0), feeds)
    assert (found.difference.node.name, found.difference.error) == ("squashed", None)
    assert "fails on the backend alone: Tanh: ZeroDivisionError" in str(found)
    assert [node.kind for node in found.reduce()[0].nodes] == ["Tanh", "Save"]


def test_a_side_effect_is_checked():
    g = builder()
    state = g.placeholder("counts", "float32", (4,)), g.placeholder("limits", "float32", (2,))
    g.quantization_profile(g.placeholder("x", "float32", (9,)), *state, name="profile")
    feeds = {"x": normal(9), "counts": np.zeros(4, np.float32), "limits": np.zeros(2, np.float32)}
    assert compare(g.function, "interpreter", feeds).difference is None
    backend = Planted("QuantizationProfile", lambda inst, arrays: arrays[1].fill(7))
    assert compare(g.function, backend, feeds).difference.node.name == "profile"


class Reissuing(Planted):
    """A pass puts a new instruction in the place of each one."""

    def edit_pipeline(self, passes):
        def reissue(ir):
            for inst in ir.body:
                ir.insert(inst.clone(), inst)
                ir.erase(inst)

        return [*passes, rt.IRPass("reissue", reissue)]


def test_values_are_followed_to_instructions_that_a_pass_made():
    function, feeds = chain()
    assert compare(function, Reissuing("", None), feeds).difference is None
    difference = compare(function, Reissuing("Tanh", spoil_last), feeds).difference
    assert names(difference.group) == ["squashed"]


def test_a_pass_may_fold_one_instruction_into_another():
    class Folding(rt.Backend):
        def edit_pipeline(self, passes):
            return [*(each for each in passes if each.name != "fuse"), rt.IRPass("fold", fold)]

    def fold(ir):
        (relu,) = [inst for inst in ir.body if isinstance(inst, ReluInst)]
        (convolution,) = [inst for inst in ir.body if inst.kind == "PackedConvolution"]
        assert convolution.operands[0] is relu.operands[0]
        convolution.set_member("fused_activation", "relu")
        ir.erase(relu)

    g = builder()
    image, filter = g.placeholder("x", "float32", (1, 5, 5, 2)), normal(3, 2, 2, 2)
    g.save("y", g.exp(g.relu(g.convolution(image, g.constant("w", filter), layout="NHWC"))))
    assert compare(g.function, Folding(), {"x": normal(1, 5, 5, 2)}).difference is None


@pytest.mark.parametrize("before_input", [False, True])
def test_a_wrong_graph_pass_is_reduced_with_the_nodes_that_it_needs(before_input):
    def drop_tanh_before_add(function):
        for node in function.nodes:
            if isinstance(node, TanhNode) and isinstance(node.result.users[0], AddNode):
                editing.replace(node.result, node.input)

    class Dropping(rt.Backend):
        def edit_pipeline(self, passes):
            passes.insert(0 if before_input else 1, rt.GraphPass("drop", drop_tanh_before_add))
            return passes

    g = builder()
    x = g.placeholder("x", "float32", (5,))
    g.save("y", g.exp(g.add(g.tanh(g.sqrt(g.exp(x)), name="dropped"), g.sin(x))))
    found = compare(g.function, Dropping(), {"x": normal(5)})
    assert found.difference.node.name == "dropped"
    small, feeds = found.reduce()
    assert [node.kind for node in small.nodes] == ["Tanh", "Add", "Save"]
    assert compare(small, Dropping(), feeds).difference.node.name == "dropped"


def test_huge_elements_hide_no_error_in_the_others():
    g = builder()
    mask = g.constant("mask", np.float32([-1e30] * 7 + [0]))
    g.save("y", g.add(g.placeholder("x", "float32", (8,)), mask, name="masked"))
    found = compare(g.function, Planted("Add", spoil_last), {"x": normal(8)})
    assert found.difference.node.name == "masked"


def test_the_tolerance_decides_what_is_rounding():
    function, feeds = chain()
    rough = Planted("Exp", lambda inst, arrays: np.multiply(arrays[0], 1.002, out=arrays[0]))
    assert compare(function, rough, feeds).difference.node.name == "first"
    assert compare(function, rough, feeds, tolerance=0.01).difference is None


def test_a_tie_may_fall_either_way_but_no_other_level_may_move():
    g = builder()
    scale, zero = g.constant("scale", np.float32(1)), g.constant("zero", np.int8(0))
    g.save("y", g.quantize(g.placeholder("x", "float32", (2,)), scale, zero))
    backend = Planted("Quantize", spoil_last)
    assert compare(g.function, backend, {"x": np.float32([1, 2.5])}).difference is None
    assert compare(g.function, backend, {"x": np.float32([1, 2.49])}).difference.error == 1


def test_exact_ties_must_round_as_on_the_interpreter():
    def round_halves_up(inst, arrays):
        arrays[0][...] = np.floor(arrays[1] * arrays[2] + 0.5).clip(-128, 127)

    g = builder()
    levels = np.random.default_rng(0).integers(-9, 9, (2, 16, 16), np.int8)
    scale, zero = g.constant("scale", np.float32(0.25)), g.constant("zero", np.int8(0))
    rows = g.dequantize(g.placeholder("x", "int8", (16, 16)), scale, zero)
    product = g.matmul(rows, g.dequantize(g.constant("w", levels[0]), scale, zero), name="dense")
    g.save("y", g.quantize(product, scale, zero, name="rounded"))
    assert compare(g.function, "interpreter", {"x": levels[1]}).difference is None
    found = compare(g.function, Planted("Requantize", round_halves_up), {"x": levels[1]})
    # The product's sums are seen, and are right.
    assert (names(found.difference.group), found.difference.error) == (["rounded"], 1)


def test_a_node_that_may_be_skipped_is_left_out():
    g = builder()
    result = g.tanh(g.placeholder("x", "float32", (3,)), name="guarded")
    result.node.set_predicate(g.placeholder("on", "bool", ()))
    g.save("y", g.exp(result))
    backend, x = Planted("Tanh", spoil_last), normal(3)
    with pytest.raises(rt.RunError, match="nothing was checked: each result is empty, or unspec"):
        compare(g.function, backend, {"x": x, "on": np.array(False)})
    g.save("z", g.sin(result.node.input))
    assert compare(g.function, backend, {"x": x, "on": np.array(False)}).difference is None
    found = compare(g.function, backend, {"x": x, "on": np.array(True)})
    assert found.difference.node.name == "guarded"


def test_a_comparison_of_nothing_is_no_agreement():
    g = builder()
    x = g.placeholder("x", "float32", (rt.Dim("n"),))
    with pytest.raises(rt.RunError, match="nothing was checked"):
        compare(g.function, "interpreter", {"x": normal(3)})
    g.save("y", g.tanh(x))
    with pytest.raises(rt.RunError, match="nothing was checked: each result is empty"):
        compare(g.function, "interpreter", {"x": normal(0)})
    with pytest.raises(rt.RunError, match="the backend is the unoptimized interpreter itself"):
        compare(g.function, "interpreter", {"x": normal(3)}, optimize=False)


def test_what_is_compiled_does_not_change():
    class Noting(rt.Backend):
        def verify(self, ir):
            kinds.append([(inst.kind, [b.type for b in inst.operands]) for inst in ir.body])

    kinds = []
    function, feeds = quantized_layers()
    rt.compile(function, Noting())
    assert compare(function, Noting(), feeds).difference is None
    assert kinds[0] == kinds[1]


def test_tensors_hold_both_sides_of_every_value():
    function, feeds = chain()
    tensors = compare(function, Planted("Tanh", spoil_last), feeds).tensors()
    assert list(tensors) == ["first", "shifted", "rectified", "squashed", "last"]
    assert np.array_equal(tensors["first"][1], np.exp(feeds["x"]))
    assert [name for name, pair in tensors.items() if not np.array_equal(*pair)] == [
        "squashed",
        "last",
    ]


@pytest.mark.parametrize("seed", range(0, 120, 10))
def test_random_graphs_raise_no_alarm(seed):
    with np.errstate(all="ignore"):
        function, feeds, _, _ = wide_graph(seed)
    assert compare(function, "interpreter", feeds, externals=EXTERNALS).difference is None


def test_bad_arguments_are_refused():
    function, feeds = chain()
    with pytest.raises(rt.CompileError, match="compare takes a Function, found Module"):
        compare(function.module, "interpreter", feeds)
    with pytest.raises(rt.RunError, match="tolerance: expected a number"):
        compare(function, "interpreter", feeds, tolerance=-1)
    with pytest.raises(rt.RunError, match="missing a feed or binding for 'x'"):
        compare(function, "interpreter")
    with pytest.raises(rt.RunError, match="nothing can be reduced"):
        compare(function, "interpreter", feeds).reduce()


def test_a_replacement_that_is_taken_back_leaves_no_record():
    function, _ = chain()
    first, shifted, rectified = (node.results[0] for node in function.nodes[:3])
    record = editing.record_replacements(function.module)
    with editing.Transaction(function.module) as trial:
        editing.replace(rectified, first)
        trial.roll_back()
    editing.replace(rectified, shifted)
    assert record == [(rectified, shifted)]
