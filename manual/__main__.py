"""`python -m manual` writes the generated pages, and with `--check` fails if one is out of date."""

import argparse
import sys
from pathlib import Path

from manual.api import api_pages
from manual.commands import commands_page

_ROOT = Path(__file__).parents[1]
_REFERENCE = _ROOT / "docs" / "reference"
_MARK = "<!-- Written by `make docs`. Do not edit. -->\n"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m manual", description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing")
    only_checks = parser.parse_args().check

    pages = {_REFERENCE / "api" / name: text for name, text in api_pages(_ROOT).items()}
    pages[_REFERENCE / "commands.md"] = commands_page()
    for path, text in pages.items():
        if path.exists() and path.read_text("utf-8") == _MARK + text:
            continue
        if only_checks:
            sys.exit(f"{path.relative_to(_ROOT)} is out of date; run `make docs`")
        path.write_text(_MARK + text, "utf-8")


main()
