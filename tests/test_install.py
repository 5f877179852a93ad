"""An installed nodegen works away from the checkout, from a wheel and from a git URL."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCES = [
    "pyproject.toml",
    "README.md",
    "nodegen",
    "generated",
    "runtime",
    "toolkit",
    "templates",
    "specs",
]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]

GRAPH = """
import numpy as np, acme_kernels, acme_ops, nodegen, nodegen_ops, nodegen_runtime as rt
g = acme_ops.GraphBuilder(rt.Module().create_function("main"))
g.save("y", g.rotate(g.relu(g.placeholder("x", "int32", (3,)))))
print(rt.compile(g.function).run({"x": np.int32([-1, 2, 3])})["y"].tolist())
print(*(m.__file__ for m in (acme_kernels, acme_ops, nodegen, nodegen_ops, rt)), sep="\\n")
"""


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(source):
    call(*PIP, "wheel", *OFFLINE, "--wheel-dir", source / "dist", source)
    return next((source / "dist").glob("*.whl"))


def git_url(source):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
        call(*git, *arguments, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("distribute", [wheel, git_url])
def test_an_install_generates_a_pack_and_runs_it(distribute, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    source, site, work = (tmp_path / name for name in ("source", "site", "work"))
    source.mkdir()
    work.mkdir()
    for path in (ROOT / name for name in SOURCES):
        (shutil.copytree if path.is_dir() else shutil.copy)(path, source / path.name)
    shutil.copy(ROOT / ".gitignore", source)
    install = [*PIP, "install", *OFFLINE, "--no-compile", "--target", site]
    call(*install, distribute(source))
    shutil.rmtree(source)
    assert (site / "bin/nodegen").is_file()
    for package in ("nodegen", "nodegen_ops", "nodegen_runtime", "nodegen_toolkit"):
        assert (site / package / "py.typed").is_file()

    # With -S no .pth file is read, so an editable install of the checkout stays out of sight.
    paths = os.pathsep.join([str(site), sysconfig.get_path("purelib")])
    python, env = [sys.executable, "-S"], {**os.environ, "PYTHONPATH": paths}
    call(*python, site / "bin/nodegen", "init", "acme", cwd=work, env=env)
    if distribute is wheel:
        out = call(*python, "-m", "nodegen", "test", "acme_ops", cwd=work / "acme", env=env)
        assert out.endswith("2 passed\n")
        call(*install, work / "acme")
    else:
        shutil.copy(work / "acme/acme_kernels.py", site)
        generate = ["generate", "acme/specs", "--out", site / "acme_ops"]
        call(*python, "-m", "nodegen", *generate, cwd=work, env=env)
    result, *files = call(*python, "-c", GRAPH, cwd=work, env=env).splitlines()
    assert result == "[3, 0, 2]"
    assert [Path(file).is_relative_to(site) for file in files] == [True] * 5
