"""From a small spec to its exact output."""

# ruff: noqa: E501

import textwrap

from nodegen.commands.generate import Job, build_files

SPEC = """\
nodes:
  Scale:
    base: unary
    members: {factor: {type: float, default: 2}}
    lower: input * factor

rewrites:
  ScaleOfNegation:
    match: scale(-x, factor)
    when: factor != 0
    replace: scale(x, -factor)
  SumOfScales:
    match: scale(constant(w), a) + x
    replace: x + w * a
"""


def generated(folder, path):
    """A module's definitions, without its heading and imports."""
    (folder / "ops.yaml").write_text(SPEC)
    files = build_files(Job([folder / "ops.yaml"], folder / "small_ops", None), use_cache=False)
    return files[folder / "small_ops" / path].partition("\n\n\n")[2]


def test_an_op(tmp_path):
    assert generated(tmp_path, "families/ops.py") == textwrap.dedent('''\
        class ScaleNode(rt.Node):
            """The Scale op."""

            __slots__ = ()
            default_name = "scale"
            type_variables = {"T": rt.FLOAT}
            input = rt.Input[rt.Value]("T", "*shape")
            factor = rt.Member(rt.FLOAT_MEMBER)
            result = rt.Result[rt.Value]()

            def infer(self, sig: rt.Sig) -> rt.Types:
                return (rt.TensorType(sig["T"], sig["shape"]),)

            def lower(self, g: GraphBuilder) -> rt.Replacement:
                return g.mul(self.input, self.factor)


        def build_scale(
            self: rt.BaseGraphBuilder, input: rt.ValueLike, factor: float = 2.0, *, name: str | None = None
        ) -> rt.Value:
            return self.create(ScaleNode, (input,), {"factor": factor}, name).result


        class GraphMethods(rt.BaseGraphBuilder):
            """This family's part of the GraphBuilder."""

            scale = build_scale


        class IRMethods(rt.BaseIRBuilder):
            """This family's part of the IRBuilder."""


        FAMILY = rt.Family(
            nodes=[ScaleNode],
            instructions=[],
            cases=[],
        )
        ''')


def test_rules(tmp_path):
    assert generated(tmp_path, "rules/ops.py") == textwrap.dedent('''\
        def rewrite_scale_of_negation(g: GraphBuilder, root: ScaleNode) -> rt.Replacement:
            """Matches scale(-x, factor)"""
            neg_node = root.input.node
            if not isinstance(neg_node, _nodegen_ops.NegNode):
                return None
            if not rt.unshared(root, neg_node):
                return None
            x = neg_node.input
            factor = root.factor
            if factor == 0:
                return None
            return g.scale(x, factor=-factor)


        def rewrite_sum_of_scales(g: GraphBuilder, root: _nodegen_ops.AddNode) -> rt.Replacement:
            """Matches scale(constant(w), a) + x"""
            matches = (
                (scale_node.input, scale_node.factor, add_rhs)
                for add_lhs, add_rhs in rt.either_order(root.lhs, root.rhs)
                for scale_node in rt.made_by(add_lhs, ScaleNode)
                if rt.is_constant(scale_node.input)
                if rt.unshared(root, scale_node)
            )
            for w, a, x in matches:
                return g.add(x, g.mul(w, a))
            return None


        RULES = [
            rt.Rule(
                "ScaleOfNegation", (ScaleNode,), rewrite_scale_of_negation, needs=(_nodegen_ops.NegNode,)
            ),
            rt.Rule(
                "SumOfScales",
                (_nodegen_ops.AddNode,),
                rewrite_sum_of_scales,
                keeps=((ScaleNode, _nodegen_ops.AddNode),),
                needs=(ScaleNode,),
            ),
        ]
        ''')
