"""An installed nodegen works away from the checkout, from a wheel and from a git URL."""

import os
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import pytest

from manual_pages import ROOT, TUTORIALS, follow

SOURCES = [
    "pyproject.toml",
    "README.md",
    "nodegen",
    "generated",
    "runtime",
    "standard",
    "toolkit",
    "templates",
    "specs",
]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
# With -S no .pth file is read, so an editable install of the checkout stays out of sight.
PYTHON = (sys.executable, "-S")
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


@dataclass(frozen=True)
class Install:
    distribute: object
    site: Path
    environment: dict


def install_into(site, what):
    call(*PIP, "install", *OFFLINE, "--no-compile", "--target", site, what)


@pytest.fixture(scope="module", params=[wheel, git_url])
def install(request, tmp_path_factory):
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    for path in (ROOT / name for name in SOURCES):
        (shutil.copytree if path.is_dir() else shutil.copy)(path, source / path.name)
    shutil.copy(ROOT / ".gitignore", source)
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("GIT_")]:
            patch.delenv(name)
        install_into(site, request.param(source))
    shutil.rmtree(source)
    paths = os.pathsep.join([str(site), sysconfig.get_path("purelib")])
    return Install(request.param, site, {**os.environ, "PYTHONPATH": paths})


@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.name)
def test_an_install_runs_a_tutorial(install, page, tmp_path):
    follow(page, tmp_path, PYTHON, install.environment)


def test_an_install_generates_a_pack_and_runs_it(install, tmp_path):
    site, env, work = install.site, install.environment, tmp_path
    assert (site / "bin/nodegen").is_file()
    for package in ("nodegen", "nodegen_ops", "nodegen_runtime", "nodegen_toolkit"):
        assert (site / package / "py.typed").is_file()

    call(*PYTHON, site / "bin/nodegen", "init", "acme", cwd=work, env=env)
    if install.distribute is wheel:
        out = call(*PYTHON, "-m", "nodegen", "test", "acme_ops", cwd=work / "acme", env=env)
        assert out.endswith("2 passed\n")
        install_into(site, work / "acme")
    else:
        shutil.copy(work / "acme/acme_kernels.py", site)
        generate = ["generate", "acme/specs", "--out", site / "acme_ops"]
        call(*PYTHON, "-m", "nodegen", *generate, cwd=work, env=env)
    result, *files = call(*PYTHON, "-c", GRAPH, cwd=work, env=env).splitlines()
    assert result == "[3, 0, 2]"
    assert [Path(file).is_relative_to(site) for file in files] == [True] * 5
