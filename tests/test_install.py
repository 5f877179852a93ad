"""An installed nodegen works away from the checkout, from a wheel and from a git URL."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from manual_pages import ROOT, TUTORIALS, as_case, follow

pytestmark = pytest.mark.first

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
PIPS_NOTES = ("direct_url.json", "RECORD")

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


def install_into(site, what):
    call(*PIP, "install", *OFFLINE, "--no-compile", "--target", site, what)


def installed(distribute, folder):
    """The folder into which pip has put a copy of the checkout."""
    source, site = folder / "source", folder / "site"
    source.mkdir()
    for path in (ROOT / name for name in SOURCES):
        (shutil.copytree if path.is_dir() else shutil.copy)(path, source / path.name)
    shutil.copy(ROOT / ".gitignore", source)
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("GIT_")]:
            patch.delenv(name)
        install_into(site, distribute(source))
    shutil.rmtree(source)
    return site


def environment_of(*folders):
    paths = [*map(str, folders), sysconfig.get_path("purelib")]
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}


def files_in(site):
    """The contents of the installed files, without pip's notes on where they came from."""
    return {
        path.relative_to(site): path.read_bytes()
        for path in site.rglob("*")
        if path.is_file() and path.suffix != ".pyc" and path.name not in PIPS_NOTES
    }


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return installed(wheel, tmp_path_factory.mktemp("install"))


def test_a_git_url_installs_the_same_files_as_a_wheel(site, tmp_path):
    assert files_in(installed(git_url, tmp_path)) == files_in(site)


@pytest.mark.parametrize("page", list(map(as_case, TUTORIALS)), ids=lambda page: page.name)
def test_an_install_runs_a_tutorial(site, page, tmp_path):
    follow(page, tmp_path, PYTHON, environment_of(site))


def test_an_install_generates_a_pack_and_runs_it(site, tmp_path):
    assert (site / "bin/nodegen").is_file()
    for package in ("nodegen", "nodegen_ops", "nodegen_runtime", "nodegen_toolkit"):
        assert (site / package / "py.typed").is_file()

    packs = tmp_path / "packs"

    def python(*arguments):
        return call(*PYTHON, *arguments, cwd=tmp_path, env=environment_of(site, packs))

    def check_graph():
        result, *files = python("-c", GRAPH).splitlines()
        assert result == "[3, 0, 2]"
        for file, folder in zip(files, [packs] * 2 + [site] * 3, strict=True):
            assert Path(file).is_relative_to(folder)

    python(site / "bin/nodegen", "init", "acme")
    install_into(packs, tmp_path / "acme")
    check_graph()

    shutil.rmtree(packs / "acme_ops")
    python("-m", "nodegen", "generate", "acme/specs", "--out", packs / "acme_ops")
    check_graph()
