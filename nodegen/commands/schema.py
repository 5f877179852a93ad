"""`nodegen schema`: prints the JSON Schema of spec files."""

import json
from argparse import Namespace

from nodegen.spec import schema


def schema_text() -> str:
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "nodegen spec"}
    return json.dumps(head | schema.FILE.json(), indent=1) + "\n"


def run(args: Namespace) -> int:
    print(schema_text(), end="")
    return 0
