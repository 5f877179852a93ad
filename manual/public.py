"""What the API reference lists, for users and for the authors of backends. All else is internal.

That is each name in the `__all__` of a module below, and of a class only the members listed here.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class PublicModule:
    name: str
    members: Mapping[str, str] = field(default_factory=dict)
    """For some of its classes, the names of their public members, with spaces between."""
    constructed: str = ""
    """The classes that users call, so that their parameters are public too."""
    internal: str = ""
    """The names in its `__all__` that only generated code needs."""


_TYPED = "type dtype shape ndim size nbytes"
_PICTURES = "to_dot to_svg"

BUILDERS = PublicModule(
    "nodegen_ops",
    members={
        "GraphBuilder": """function placeholder constant scalar save predicated create gradients
            differentiate""",
        "IRBuilder": """ir predicate create_weight create_alloc_activation
            create_dealloc_activation create_tensor_view create_copy""",
    },
    constructed="GraphBuilder IRBuilder",
)
"""The two classes that every generated package has, as the standard ops have them."""

PACKAGE_ONNX = PublicModule(
    "nodegen_ops.onnx",
    {"backend": "prepare run_node is_compatible supports_device", "PreparedModel": "run"},
)

RUNTIME = PublicModule(
    "nodegen_runtime",
    members={
        "ArenaPlan": "size peak offset_of",
        "Backend": """name own_opsets takes_varying_sizes edit_pipeline should_apply should_lower
            transform order_nodes generate verify load""",
        "Bindings": "allocate share",
        "Body": "function parameters results result_types inlined",
        "Buffer": f"name {_TYPED} uses memory",
        "ConstantNode": "payload",
        "Dim": "name min max",
        "Executor": "bind bind_varying run_ahead engine",
        "Function": f"""name module nodes ordered opsets attach storage inputs outputs
            output_values guards builder add erase erase_output clone verify {_PICTURES}""",
        "Hook": "before after",
        "IRFunction": f"""name graph opsets attach interface guards weights storage constants
            placeholders instructions body insert move remove erase clear clone numbering verify
            {_PICTURES}""",
        "IRGen": "ir backend instructions emit builder buffer target allocate updated register",
        "Instruction": """kind name type operands operand_fields member_fields operand_names
            inputs outputs members predicate set_operand push_operand set_member set_predicate
            is_in_place is_declaration is_canonical is_data_parallel has_side_effects bind formula
            clone remove_from_parent erase_from_parent verify in_context""",
        "Module": "functions constants placeholders create_function erase_function verify",
        "Node": """kind name inputs members results predicate input_fields member_fields
            result_fields grouped_inputs dependencies input_names result_names set_input
            set_member set_predicate is_equal structural_hash clone verify visit gradient_node
            has_side_effects is_data_parallel is_commutative is_canonical""",
        "OpSet": "name nodes instructions values",
        "Pass": "name required",
        "PlaceholderNode": "trainable",
        "Profile": "events table write_chrome_trace",
        "Program": """run profile inputs outputs compilations ir plan plans activation_bytes
            memory_svg""",
        "Rule": "name stage backend",
        "RuleStage": "alone",
        "Size": "example dims key at",
        "Statistics": "passes rules fallbacks",
        "TensorType": "dtype shape ndim size nbytes",
        "Value": f"node name {_TYPED} users replace_all_uses_with",
        "View": "base offset",
        "Walker": "should_visit pre post",
        "WeightVar": "payload placeholder",
    },
    constructed="""Bindings Body Dim GraphPass IRFunction IRPass Module RuleStage
        Statistics TensorType""",
)

MODULES = [
    RUNTIME,
    PublicModule(
        "nodegen_runtime.editing", {"Transaction": "added roll_back"}, constructed="Transaction"
    ),
    PublicModule(
        "nodegen_runtime.backend",
        {
            "ByteRange": "root start end overlaps",
            "Interface": "inputs outputs accepted",
            "Loops": "types tables nests",
            "Nest": "tensor steps indices value adds",
            "Term": "kind dtype arguments detail counters length walk",
        },
    ),
    PublicModule("nodegen_runtime.standard"),
    PublicModule("nodegen.testing"),
    PublicModule(
        "nodegen_toolkit.c_backend",
        {"Bundle": "weights_bytes memory_bytes refusals"},
        constructed="CBackend",
    ),
    PublicModule(
        "nodegen_toolkit.debugging",
        {
            "Comparison": "difference output_errors tensors reduce",
            "Difference": "node group error count",
        },
    ),
    PublicModule("nodegen_toolkit.pictures"),
    PublicModule(
        "nodegen_toolkit.quantization",
        {
            "NodeError": "name kind own total",
            "Profile": "ranges save load",
            "Report": "nodes outputs floats table",
        },
        constructed="Report",
    ),
    PublicModule(
        "nodegen_toolkit.targets",
        {
            "Accelerator": "host progress why_not",
            "Binary": "segments code image addresses run save",
            "Decoded": "number offset kind fields",
            "InstructionSet": "encode decode assemble disassemble",
            "Partition": "device host borders notes",
            "Region": "start shape size slices",
            "Simulator": "memories engine run",
            "Slots": "take",
            "Tile": "input weights result pads is_first is_last",
            "Timeline": "cycles events busy utilization by_node table write_chrome_trace",
        },
        constructed="Accelerator Region Simulator Slots",
        internal=(
            "BitField Device Encoding Format HostAddress OperandFields Placed Register Timing Unit"
        ),
    ),
    PublicModule("nodegen_toolkit.text", {"ParseError": "line column"}),
    PublicModule("nodegen_toolkit.training", constructed="Adam AdamW"),
]
