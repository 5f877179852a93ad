"""The reference of the spec language explains each key, with an example that works."""

import re
import subprocess
import sys

import pytest
import yaml

from manual_pages import DOCS, blocks, prose
from nodegen.spec import schema
from nodegen.spec.forms import Either, Hinted, ListOf, MapOf, Record

PAGES = sorted((DOCS / "reference" / "spec").glob("*.md"))


def inner_forms(form):
    match form:
        case Record():
            return [inner for inner, _ in form.keys.values()]
        case MapOf():
            return [form.value]
        case ListOf():
            return [form.item]
        case Either():
            return [form.scalar, form.other]
        case Hinted():
            return [form.form]
    return []


def keys_in_schema(form):
    """Each key, with the keys beside it, which tell its record from others."""
    if isinstance(form, Record):
        yield from ((key, tuple(form.keys)) for key in form.keys)
    for inner in inner_forms(form):
        yield from keys_in_schema(inner)


def keys_in_example(form, data):
    if isinstance(form, Record) and isinstance(data, dict):
        for key, value in data.items():
            yield key, tuple(form.keys)
            yield from keys_in_example(form.keys[key][0], value)
    elif isinstance(form, MapOf) and isinstance(data, dict):
        for value in data.values():
            yield from keys_in_example(form.value, value)
    elif isinstance(form, ListOf):
        for item in data if isinstance(data, list) else [data]:
            yield from keys_in_example(form.item, item)
    elif isinstance(form, Either | Hinted):
        for inner in inner_forms(form):
            yield from keys_in_example(inner, data)


def examples(page):
    return [block.code for block in blocks(page) if block.language == "yaml"]


def test_each_key_has_an_example():
    shown = set()
    for page in PAGES:
        for example in examples(page):
            shown.update(keys_in_example(schema.FILE, yaml.safe_load(example)))
    assert sorted(set(keys_in_schema(schema.FILE)) - shown) == []


def test_each_key_has_a_heading_or_a_row():
    explained = set()
    for page in PAGES:
        for start in re.findall(r"^(?:#+ .*|\| .*? \|)", prose(page), re.MULTILINE):
            explained.update(re.findall(r"`(\w+)`", start))
    assert sorted({key for key, _ in keys_in_schema(schema.FILE)} - explained) == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page_generate_and_pass_their_tests(page, tmp_path):
    (tmp_path / "specs").mkdir()
    for number, example in enumerate(examples(page)):
        (tmp_path / "specs" / f"example_{number:02}.yaml").write_text(example, "utf-8")
    for block in blocks(page):
        if block.file:
            (tmp_path / block.file).write_text(block.code, "utf-8")

    for arguments in ("generate specs --out shown_ops --strict", "test shown_ops --draws 2"):
        command = [sys.executable, "-m", "nodegen", *arguments.split()]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
