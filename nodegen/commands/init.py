"""`nodegen init`: starts an installable project with its own ops."""

import re
import shlex
import tempfile
from argparse import Namespace
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from nodegen.commands.generate import Job, build_files
from nodegen.commands.schema import schema_text
from nodegen.diagnostics import CommandError
from nodegen.emit.render import environment
from nodegen.model import STANDARD

_SPEC = Path("specs/ops.yaml")


def run(args: Namespace) -> int:
    folder: Path = args.folder
    name = re.sub(r"[^a-z0-9]+", "_", folder.resolve().name.lower()).strip("_").removesuffix("_ops")
    if not name[:1].isalpha() or f"{name}_ops" == STANDARD:
        need = "must start with an ASCII letter, and not be nodegen's own"
        raise CommandError(f"{folder}: error: the folder's name names the project, so it {need}")
    files = _project(name)
    own = [*files, Path(f"{name}_ops")]
    if taken := [folder / p for p in own if (folder / p).exists() or (folder / p).is_symlink()]:
        raise CommandError(f"{taken[0]}: error: this exists, and init overwrites nothing")
    _write({folder / path: text for path, text in files.items()})
    is_here = folder.resolve() == Path.cwd()
    place = "this folder" if is_here else folder
    print(f"Made the package {name}_ops in {place}. Its ops are in {_SPEC}; after an edit:\n")
    if not is_here:
        print(f"  cd {shlex.quote(str(folder))}")
    print(f"  nodegen generate\n  nodegen test {name}_ops")
    return 0


def _project(name: str) -> dict[Path, str]:
    """Every file of a new project, its generated package included."""
    env, files = environment(), {Path("nodegen.schema.json"): schema_text()}
    for template in env.list_templates(filter_func=lambda path: path.startswith("init/")):
        path = template.removeprefix("init/").removesuffix(".j2").replace("NAME", name)
        files[Path(path)] = env.get_template(template).render(name=name)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        _write({root / path: text for path, text in files.items()})
        job = Job([root / _SPEC], root / f"{name}_ops", root / "docs/ops.md")
        generated = build_files(job, use_cache=False)
    return files | {path.relative_to(root): text for path, text in generated.items()}


def _write(files: Mapping[Path, str]) -> None:
    """Create all of the files, or none."""
    with ExitStack() as undo:
        for path, text in files.items():
            for folder in reversed(path.parents):
                if not folder.is_dir():
                    folder.mkdir()
                    undo.callback(folder.rmdir)
            with path.open("xb") as file:
                undo.callback(path.unlink)
                file.write(text.encode())
        undo.pop_all()
