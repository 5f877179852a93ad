"""`nodegen generate`: drift, ownership of files, faults and references."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from nodegen.cli import main
from nodegen.emit import render
from specs import SCALE

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "nodegen", "generate"]
ALONE = "extends: []\n"


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "specs").mkdir()
    (tmp_path / "specs" / "ops.yaml").write_text(ALONE + SCALE, encoding="utf-8")
    (tmp_path / "specs" / "more.yml").write_text(SCALE.replace("Scale", "More"), encoding="utf-8")
    (tmp_path / "pyproject.toml").write_text('[tool.nodegen]\nspecs = "specs"\nout = "my_ops"\n')
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    assert main(["generate"]) == 0
    return tmp_path


def contents(folder):
    files = (p for p in folder.rglob("*") if p.is_file() and "__pycache__" not in p.parts)
    return {path.relative_to(folder): path.read_bytes() for path in files}


def edit(path, old, new):
    path.write_text(path.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")


def test_the_standard_ops_come_back_byte_for_byte(tmp_path):
    command = [*COMMAND, str(ROOT / "specs"), "--out", "nodegen_ops"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": "7"}, check=True)
    assert contents(tmp_path / "nodegen_ops") == contents(ROOT / "generated" / "nodegen_ops")


def test_importing_the_ops_loads_no_heavy_module():
    heavy = "{'jinja2', 'yaml', 'black', 'onnx', 'nodegen', 'ml_dtypes'} & set(sys.modules)"
    code = f"import sys, nodegen_ops; print({heavy})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_check_finds_a_hand_edit_and_shows_a_diff(project, capsys):
    assert main(["generate", "--check"]) == 0
    edit(project / "my_ops/families/ops.py", "0.001", "0.002")
    before = contents(project)
    assert main(["generate", "--check"]) == 1
    lines = capsys.readouterr().out.splitlines()
    assert [line[0] for line in lines if "factor: float = 0.00" in line][:2] == ["-", "+"]
    assert contents(project) == before


def test_check_finds_a_changed_template(project, monkeypatch):
    copy = project / "install" / "templates"
    shutil.copytree(ROOT / "templates", copy)
    edit(copy / "family.py.j2", "This family's part", "A part")
    monkeypatch.setattr(render.environment(False).loader, "searchpath", [str(copy)])
    monkeypatch.setattr(render.environment(False), "cache", None)
    assert main(["generate", "--check"]) == 1


def test_a_deleted_spec_leaves_orphans_and_only_they_are_removed(project, capsys):
    mine = [project / "my_ops" / name for name in ("notes.py", "families/old.py", "mine.py")]
    mine[0].write_text("x = 1\n")
    shutil.copy(project / "my_ops/families/more.py", mine[1])
    shutil.copy(project / "my_ops/builder.py", mine[2])
    (project / "specs/more.yml").unlink()
    assert main(["generate", "--check"]) == 1
    assert "more.py: no spec generates this file" in capsys.readouterr().out
    assert main(["generate"]) == main(["generate", "--check"]) == 0
    assert not (project / "my_ops/families/more.py").exists()
    assert all(path.exists() for path in mine)


def test_a_file_of_the_users_is_never_overwritten(project, capsys):
    (project / "my_ops/builder.py").write_text("precious = 1\n")
    before = contents(project)
    assert main(["generate"]) == 1
    assert "builder.py: error: nodegen did not write this" in capsys.readouterr().err
    assert contents(project) == before


def test_a_spec_error_leaves_the_output_untouched(project, capsys):
    before = contents(project / "my_ops")
    edit(project / "specs/more.yml", "0.001", "3")
    edit(project / "specs/ops.yaml", "input * factor", "input * facter")
    assert main(["generate"]) == 1
    assert capsys.readouterr().err.startswith("specs/ops.yaml:12:22: error: unknown name")
    assert contents(project / "my_ops") == before


def test_a_full_disk_leaves_the_output_untouched(project):
    resource = pytest.importorskip("resource")
    before = contents(project / "my_ops")
    edit(project / "specs/ops.yaml", "0.001", "3")
    done = subprocess.run(
        COMMAND,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    assert contents(project / "my_ops") == before


def test_the_run_after_a_kill_recovers_even_when_two_run_at_once(project):
    edit(project / "specs/ops.yaml", "Scale", "Stretch")
    die = "import os, pathlib; pathlib.Path.rename = lambda *_: os._exit(9)"
    code = f"{die}\nfrom nodegen.cli import main; main(['generate'])"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 9
    assert [run.wait() for run in [subprocess.Popen(COMMAND), subprocess.Popen(COMMAND)]] == [0, 0]
    assert main(["generate", "--check"]) == 0


def test_watch_follows_edits_and_outlives_errors(project):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*COMMAND, "--watch"], **pipes) as watcher:
        try:
            for word, old, new in (
                ("up to date", "0.001", "x"),
                ("error", "default: x", "default: 7"),
            ):
                assert any(word in line for line in watcher.stdout)
                edit(project / "specs/ops.yaml", old, new)
            assert "3 written" in next(line for line in watcher.stdout if "written" in line)
        finally:
            watcher.kill()
    assert "factor: float = 7.0" in (project / "my_ops/families/ops.py").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "source, status, message",
    [
        (None, 0, "ops.yaml:12:13: warning: cannot find the module my_kernels"),
        ("def scales(): ...", 1, "ops.yaml:12:13: error: unknown kernel in my_kernels: 'scale'"),
        ("def scale(result, input): ...", 1, "must take (result, input, *, factor)"),
        ("def scale(input, result, factor): ...", 1, "must take (result, input, *, factor)"),
        ("def scale(out, x, factor, extra=1): ...", 0, ""),
        ("from elsewhere import scale", 0, ""),
    ],
)
def test_kernels_are_checked_without_being_imported(project, capsys, source, status, message):
    edit(project / "specs/ops.yaml", "compute: input * factor", "kernel: my_kernels.scale")
    if source:
        (project / "my_kernels.py").write_text(f"{source}\nraise SystemExit\n")
    assert main(["generate"]) == status
    found = capsys.readouterr().err
    assert message in found and bool(found) == bool(message)


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["nowhere"], "nowhere: error: no such file or folder"),
        (["--out", "my-ops"], "the last part of --out names the package"),
        (["--out", "numpy"], "would hide"),
    ],
)
def test_bad_arguments(project, capsys, arguments, message):
    assert main(["generate", *arguments]) == 1
    assert message in capsys.readouterr().err


def test_a_checkout_with_windows_line_ends_is_up_to_date(project):
    for path in contents(project):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    converted = contents(project)
    assert main(["generate", "--check"]) == main(["generate"]) == 0
    assert contents(project) == converted


def test_truncated_files_in_the_cache_are_made_again(project, tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    environment = os.environ | {"XDG_CACHE_HOME": str(cache)}
    subprocess.run(COMMAND, env=environment, check=True)
    before, cached = contents(project), contents(cache)
    assert any(path.suffix == ".cache" for path in cached)
    for index, (path, whole) in enumerate(cached.items()):
        (cache / path).write_bytes(whole[: 17 if index % 2 else len(whole) // 2])
    subprocess.run(COMMAND, env=environment, check=True)
    assert contents(project) == before


def test_the_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    assert capsys.readouterr().out == f"nodegen {declared}\n"


def test_a_stray_copy_among_the_packages_specs_is_kept_and_refused(project, capsys):
    copy = shutil.copy(project / "my_ops/_specs/ops.yaml", project / "my_ops/_specs/ops 2.yaml")
    assert main(["generate"]) == 1
    assert "ops 2.yaml: error: nodegen did not write this" in capsys.readouterr().err
    assert copy.exists()


def test_generating_again_keeps_permissions(project):
    path = project / "my_ops/families/ops.py"
    path.chmod(0o600)
    edit(project / "specs/ops.yaml", "0.001", "3")
    assert main(["generate"]) == 0
    assert "float = 3.0" in path.read_text() and path.stat().st_mode & 0o777 == 0o600
