"""Editing, printing and verifying the IR."""

import numpy as np
import pytest

import nodegen_runtime as rt
from nodegen_ops import IRBuilder
from nodegen_runtime.ir.alias import resolve


def floats(*shape):
    return rt.TensorType("float32", shape)


@pytest.fixture
def b():
    b = IRBuilder(rt.IRFunction("main"))
    x, y = b.create_weight("x", floats(4)), b.create_weight("out put", floats(4))
    one = b.create_weight("one", floats(), np.ones((), np.float32))
    temp = b.create_alloc_activation("x", floats(4))
    b.create_add(temp, x, one)
    b.create_leaky_relu(y, temp, 0.5)
    b.create_dealloc_activation(temp)
    return b


def test_the_text_dump_has_unique_legal_names(b):
    assert str(b.ir).splitlines() == [
        "nodegen 1",
        "",
        "ir main uses(nodegen_ops) {",
        "  %x = placeholder : float32[4]",
        '  %out_put = placeholder name="out put" : float32[4]',
        "  %one = constant 1.0 : float32[]",
        "  inputs(%x)",
        "  outputs(%out_put)",
        "  %x_1 = alloc : float32[4]",
        "  %add = Add(out %x_1, %x, %one)",
        "  %leaky_relu = LeakyRelu(out %out_put, %x_1, alpha=0.5)",
        "  dealloc %x_1",
        "}",
    ]
    assert [weight.name for weight in b.ir.constants] == ["one"]


def test_queries_and_edits(b):
    alloc, add, relu, dealloc = b.ir.instructions
    assert (add.operand_names, len(add.inputs), len(add.outputs)) == (
        ["result", "lhs", "rhs"],
        2,
        1,
    )
    assert add.is_in_place(0, 2) and add.is_data_parallel and add.is_canonical
    b.ir.move(relu, add)
    assert b.ir.numbering() == {alloc: 0, relu: 1, add: 2, dealloc: 3}
    relu.remove_from_parent()
    assert relu not in alloc.buffer.uses
    b.ir.insert(relu, dealloc)
    add.erase_from_parent()
    assert b.ir.body == [relu] and not b.ir.weights[0].uses
    b.ir.verify()
    b.ir.clear()
    assert b.ir.instructions == b.ir.weights == []


def test_moving_in_front_of_a_detached_instruction_is_refused_and_loses_nothing(b):
    alloc, add, relu, dealloc = b.ir.instructions
    relu.remove_from_parent()
    with pytest.raises(rt.GraphError, match="is not in 'main'"):
        b.ir.move(add, relu)
    assert b.ir.instructions == [alloc, add, dealloc]


def test_an_operand_is_pushed_onto_its_group(b):
    x, y, _ = b.ir.weights
    inst = b.create_batched_pairwise_dot_product(y, [x])
    group = inst.operand_fields[1]
    inst.push_operand(group.name, x)
    assert group.read(inst) == (x, x)


def test_a_clone_shares_no_buffer(b):
    b.create_tensor_view(b.ir.weights[0], floats(2), 4)
    mapping = {}
    copy = b.ir.clone("copy", mapping)
    copy.verify()
    assert str(copy) == str(b.ir).replace("main", "copy")
    assert not mapping.keys() & {buffer for inst in copy for buffer in inst.operands}


def test_the_offsets_of_nested_views_add_up(b):
    x = b.ir.weights[0]
    inner = b.create_tensor_view(b.create_tensor_view(x, floats(3), 4), floats(1), 8)
    assert resolve(inner) == (x, 12)
    assert not rt.byte_range(inner).overlaps(rt.byte_range(b.create_tensor_view(x, floats(3))))
    with pytest.raises(rt.GraphError, match="a range inside its base"):
        b.create_tensor_view(x, floats(4), 4)


FAULTS = {
    "%x_1 is not live": lambda b, x, temp: b.create_copy(x, temp),
    "%x_1 is not allocated": lambda b, x, temp: b.create_dealloc_activation(temp),
    "%leak is never deallocated": lambda b, x, temp: b.create_alloc_activation("leak", x.type),
    "%one is constant": lambda b, x, temp: b.create_splat(b.ir.weights[2], [], 1),
    "%x overlaps %x": lambda b, x, temp: b.create_transpose(x, x, [0]),
    "overlaps %x.view": lambda b, x, temp: b.create_neg(
        *(b.create_tensor_view(x, floats(3), offset) for offset in (0, 4))
    ),
    "the use list of %x": lambda b, x, temp: x.uses.clear(),
    "does not broadcast": lambda b, x, temp: b.create_neg(b.create_weight("w", floats(3)), x),
}


@pytest.mark.parametrize("message", FAULTS)
def test_the_verifier_finds(b, message):
    b.ir.verify()
    FAULTS[message](b, b.ir.weights[0], b.ir.instructions[0].buffer)
    with pytest.raises(rt.GraphError, match=message):
        b.ir.verify()


@pytest.mark.parametrize("run", [rt.compile, lambda ir: rt.run_passes(ir, [])])
def test_ir_that_is_built_by_hand_is_held_to_its_ops(run):
    b = IRBuilder(rt.IRFunction("main"))
    shapes = {"y": (1, 2), "a": (1, 64), "b": (2, 2)}
    b.create_matmul(*(b.create_weight(name, floats(*shape)) for name, shape in shapes.items()))
    with pytest.raises(rt.GraphError, match="MatMul"):
        run(b.ir)
