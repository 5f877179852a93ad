import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from nodegen.cli import main

ROOT = Path(__file__).parents[2]


class EditorLoader(yaml.SafeLoader):
    """Editors read YAML 1.2, in which 1e-5 is a number."""


EditorLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"-?\d+e-?\d+$"), list("-0123456789")
)


@pytest.fixture
def validator(capsys):
    assert main(["schema"]) == 0
    schema = json.loads(capsys.readouterr().out)
    return jsonschema.validators.validator_for(schema)(schema)


def test_all_our_specs_are_valid(validator):
    validator.check_schema(validator.schema)
    patterns = ["specs/*.yaml", "examples/*/specs/*.yaml", "tests/fixtures/*/specs/*.y*ml"]
    paths = [path for pattern in patterns for path in ROOT.glob(pattern)]
    assert len(paths) > 12
    for path in paths:
        for document in yaml.load_all(path.read_text(encoding="utf-8"), EditorLoader):
            assert [error.message for error in validator.iter_errors(document)] == [], path


@pytest.mark.parametrize(
    "text",
    [
        "node: {}",
        "nodes: {A: {imputs: {}}}",
        "nodes: {A: {types: {T: flaot}}}",
        "nodes: {A: {members: {m: {default: 1}}}}",
        "instrs: {A: {operands: {dest: output}}}",
        "rewrites: {A: {stage: [late]}}",
    ],
)
def test_mistakes_are_flagged(validator, text):
    assert not validator.is_valid(yaml.safe_load(text))
