"""Pictures are well formed, and names in them stay text."""

from itertools import combinations
from xml.etree import ElementTree

import pytest

import nodegen_runtime as rt
import random_graphs
from helpers import new_builder
from nodegen_toolkit import pictures

NAME = '<a href="x">&amp;\\"\0'
SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture
def function():
    g = new_builder()
    g.save("y", g.exp(g.relu(g.placeholder(NAME, "float32", [64]), name=NAME)))
    return g.function


def test_a_name_is_text_in_svg(function):
    words = [each.text for each in ElementTree.fromstring(function._repr_svg_()).iter(f"{SVG}text")]
    assert words[0] == NAME.replace("\0", " ")
    assert {"Relu", "Exp", "Save"} < set(words)


def test_a_name_is_text_in_graphviz(function):
    assert r'label="<a href=\"x\">&amp;amp;\\\" \nfloat32[64]"' in function.to_dot()
    assert rt.compile(function).ir.to_dot().count("->") == 2


def test_the_memory_plan_has_a_block_for_each_activation(function):
    program = rt.compile(function, optimize=False)
    assert len(list(ElementTree.fromstring(program.memory_svg()).iter(f"{SVG}title"))) == 2


def test_the_wrong_kind_of_subject(function):
    with pytest.raises(rt.GraphError, match="a program's `ir`, to draw; found a Program"):
        pictures.to_svg(rt.compile(function))
    with pytest.raises(rt.GraphError, match="takes a compiled program, found a Function"):
        pictures.memory_svg(function)


@pytest.mark.parametrize("seed", range(5))
def test_boxes_do_not_overlap(seed):
    function, _ = random_graphs.random_graph(seed)
    for picture in (function.to_svg(), rt.compile(function).ir.to_svg()):
        rects = list(ElementTree.fromstring(picture).iter(f"{SVG}rect"))[1:]
        boxes = [[float(rect.get(key)) for key in ("x", "y", "width")] for rect in rects]
        for left, right in combinations(sorted(boxes), 2):
            assert left[1] != right[1] or left[0] + left[2] < right[0]
