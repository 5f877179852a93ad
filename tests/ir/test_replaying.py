"""IR that no graph gave is held to the rules of its ops, since kernels count on those."""

import pytest

from nodegen_toolkit import text

POOL = "kernels=[2], strides=[1], pads=[0, 0], dilations=[1], ceil_mode=false, layout=NCHW"
# Each has the types of %a, %b and so on, an instruction, and a part of the message.
CASES = [
    ("float32[1, 2] float32[1, 64] float32[2, 2]", "MatMul(out %a, %b, %c)", "MatMul"),
    ("float32[9, 2] float32[1, 2] float32[2, 2]", "MatMul(out %a, %b, %c)", "be float32[1, 2]"),
    ("float32[2, 2] float32[2, 2]", "Transpose(out %a, %b, perm=[1, 5])", "sorted(perm)"),
    ("int32[2] float32[2]", "Relu(out %a, %b)", "result must be float32[2], found int32[2]"),
    ("float32[3] float32[2]", "SoftMax(out %a, %b)", "must be float32[2]"),
    ("float32[3] float32[4]", "ExtractTensor(out %a, %b, starts=[2], steps=[])", "lies within"),
    (
        "float32[4] float32[2]",
        "InsertTensor(inout %a, %b, starts=[1], count=2, axis=0, steps=[])",
        "lies within",
    ),
    (
        "float32[5] int64[5] float32[4] uint8[16]",
        "TopK(out %a, out %b, %c, scratch %d, axis=0, largest=true)",
        "kept <= size",
    ),
    (
        "float32[2] int64[2] float32[4] uint8[1]",
        "TopK(out %a, out %b, %c, scratch %d, axis=0, largest=true)",
        "work.nbytes",
    ),
    ("float32[1, 3, 2] float32[1, 2, 4]", "AdaptiveAvgPool(out %a, %b, layout=NCHW)", "resized"),
    (
        "int64[1, 1, 9] float32[1, 1, 9] float32[1, 1, 4]",
        f"MaxPoolGrad(%a, %b, out %c, {POOL})",
        "argmax must be int64[1, 1, 3]",
    ),
]


@pytest.mark.parametrize(("types", "instruction", "message"), CASES)
def test_an_instruction_that_its_op_would_refuse(types, instruction, message):
    each = [f"{type_}]" for type_ in f"{types} ".split("] ")[:-1]]
    lines = [f"%{name} = placeholder : {type_}" for name, type_ in zip("abcd", each, strict=False)]
    with pytest.raises(text.ParseError) as caught:
        text.loads("\n".join(["ir main {", *lines, instruction, "}"]), path="a.nodegen")
    assert str(caught.value).startswith(f"a.nodegen:{len(lines) + 2}:1: error:")
    assert message in str(caught.value).splitlines()[0]
