"""Prints pip constraints that hold each dependency at the lowest version that users may have."""

import re
import tomllib
from pathlib import Path


def constraints():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
    required = project["project"]["dependencies"]
    for requirement in required + project["project"]["optional-dependencies"]["onnx"]:
        name, version = re.match(r"([\w-]+)>=([\d.]+)", requirement).groups()
        yield f"{name}=={version}"


if __name__ == "__main__":
    print(*constraints(), sep="\n")
