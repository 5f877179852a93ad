"""The model of the standard ops is built again exactly when it has to be."""

from functools import partial
from unittest.mock import Mock

import pytest

from nodegen.builders import remembering
from nodegen.builders.load import load_opset, load_package
from nodegen.builders.remembering import remembered_model
from nodegen.emit.render import render_package
from specs import SCALE


@pytest.fixture
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setattr(remembering, "cache_folder", lambda: folder)
    monkeypatch.setattr(remembering, "_latest", {})
    return folder


@pytest.fixture
def build(tmp_path):
    (tmp_path / "ops.yaml").write_text(f"extends: []\n{SCALE}", encoding="utf-8")
    return Mock(side_effect=partial(load_opset, [tmp_path], "pack"))


def in_a_new_process(specs, build, use_cache=True):
    remembering._latest.clear()
    return remembered_model(specs, build, use_cache=use_cache)


def test_it_is_built_once(cache, build, tmp_path):
    first = remembered_model(tmp_path, build, use_cache=True)
    assert remembered_model(tmp_path, build, use_cache=True) is first
    assert in_a_new_process(tmp_path, build).nodes[0].name == "Scale"
    assert build.call_count == 1


def test_without_the_cache_no_file_is_written_or_read(cache, build, tmp_path):
    in_a_new_process(tmp_path, build, use_cache=False)
    assert not list(cache.iterdir())
    in_a_new_process(tmp_path, build)
    in_a_new_process(tmp_path, build, use_cache=False)
    assert build.call_count == 3


def test_an_edit_of_a_spec_or_of_nodegen_is_seen(cache, build, tmp_path, monkeypatch):
    remembered_model(tmp_path, build, use_cache=True)
    spec = tmp_path / "ops.yaml"
    spec.write_bytes(spec.read_bytes().replace(b"Scale", b"Swell"))
    assert remembered_model(tmp_path, build, use_cache=True).nodes[0].name == "Swell"
    monkeypatch.setattr(remembering, "_generator_stamp", lambda: "another release")
    in_a_new_process(tmp_path, build)
    assert build.call_count == 3 and len(list(cache.iterdir())) == 1


def test_a_truncated_file_is_made_again(cache, build, tmp_path):
    in_a_new_process(tmp_path, build)
    (store,) = cache.iterdir()
    store.write_bytes(store.read_bytes()[:200])
    in_a_new_process(tmp_path, build)
    in_a_new_process(tmp_path, build)
    assert build.call_count == 2


def test_the_stored_standard_ops_print_as_those_that_were_built(cache):
    built = load_package("nodegen_ops", use_cache=True)
    stored = in_a_new_process(built.files[0].path.parent, Mock(side_effect=AssertionError))
    assert render_package(stored, use_cache=False) == render_package(built, use_cache=False)
