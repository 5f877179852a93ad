"""What the import rules of pyproject.toml cannot say."""

import ast
import subprocess
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib import import_module
from pathlib import Path

import grimp
import pytest

import nodegen_runtime as rt
from nodegen_runtime import backend, loops, tooling

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
PACKAGES = PROJECT["tool"]["importlinter"]["root_packages"]
GENERATED = ("nodegen_ops", "nodegen_c_ops", "nodegen_device_ops")


def is_exempt(importer, imported):
    is_toolkit_call = importer.startswith(
        ("nodegen_runtime.toolkit_calls", "nodegen_standard.training")
    ) and not imported.startswith("nodegen_runtime")
    is_lazy = importer in GENERATED and imported in (f"{importer}.onnx", f"{importer}.torch")
    # A lowering's annotation names the builder, which is made of all the families.
    is_annotation = (
        importer.startswith(GENERATED)
        and importer.count(".") == 2
        and imported.endswith(".builder")
    )
    names_its_ops = importer.startswith("nodegen_standard.") and imported == "nodegen_ops"
    return is_toolkit_call or is_lazy or is_annotation or names_its_ops


def test_there_is_no_cycle_even_through_deferred_and_type_only_imports():
    graph = grimp.build_graph(*PACKAGES, cache_dir=None)
    imports = {
        module: [
            each
            for each in graph.find_modules_directly_imported_by(module)
            if not is_exempt(module, each)
        ]
        for module in graph.modules
    }
    assert len(list(TopologicalSorter(imports).static_order())) == len(graph.modules)


def test_the_standard_ops_and_the_interpreter_load_nothing_of_the_toolkit():
    code = """if True:
        import sys, numpy, nodegen_ops, nodegen_runtime as rt
        g = nodegen_ops.GraphBuilder(rt.Module().create_function("main"))
        g.save("y", g.relu(g.placeholder("x", "float32", (1,))))
        rt.compile(g.function).profile({"x": numpy.ones(1, "f")}).table()
        print(*sorted({name.partition(".")[0] for name in sys.modules if "nodegen" in name}))
    """
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert loaded.split() == ["nodegen_ops", "nodegen_runtime", "nodegen_standard"]


def test_the_core_has_no_op_for_a_size_that_varies(make_pack):
    spec = """
        extends: []
        nodes:
          Twice: {inputs: {x: "int64[]"}, results: {result: "int64[]"}, compute: x + x}
    """
    pack = import_module(make_pack("bare", spec))
    g = pack.GraphBuilder(rt.Module().create_function("main"))
    with pytest.raises(rt.GraphError, match="bare_ops has no op that makes a value of the size n"):
        g.twice(rt.Dim("n"))


def test_importing_the_runtime_loads_nothing_until_a_name_is_used():
    code = "import sys, nodegen_runtime; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert [name for name in loaded if name.startswith(("nodegen", "numpy"))] == ["nodegen_runtime"]


def test_type_checkers_see_the_names_that_the_runtime_loads_lazily():
    statements = ast.walk(ast.parse(Path(rt.__file__).read_text("utf-8")))
    imports = [each for each in statements if isinstance(each, ast.ImportFrom) and each.level]
    seen = {alias.asname: each.module for each in imports for alias in each.names}
    assert seen == rt._MODULE_OF
    assert all(hasattr(rt, name) for name in seen)


def test_the_helpers_that_the_guides_show_in_other_modules_are_those_of_backend():
    for name in ("same", "example_of", "typed_formula"):
        assert getattr(tooling, name) is getattr(backend, name)
    assert loops.loops_of is backend.loops_of
