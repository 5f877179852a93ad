"""What needs no C compiler also needs none of the modules and functions that Windows lacks."""

import subprocess
import sys

from onnx_text import parse, write

SPEC = "nodes: {Halve: {base: unary, compute: input / 2}}"
SCRIPT = """
import importlib, os, pkgutil, signal, sys
# These choose their calls by the name of the platform.
import filelock, platformdirs
filelock.FileLock = filelock.SoftFileLock

for name in ("fcntl", "grp", "pty", "pwd", "resource", "termios", "tty"):
    sys.modules[name] = None
for name in (
    "fchmod fchown chown fork getegid geteuid getgid getuid killpg mkfifo O_CLOEXEC O_DIRECTORY "
    "O_NOFOLLOW O_NONBLOCK pread register_at_fork sched_getaffinity ST_NOEXEC statvfs sysconf"
).split():
    vars(os).pop(name, None)
for name in ("alarm", "setitimer", "SIGALRM", "SIGHUP", "SIGPIPE"):
    vars(signal).pop(name, None)

from nodegen.cli import main

for package in ("nodegen", "nodegen_runtime", "nodegen_toolkit"):
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        # PyTorch is not installed for these tests.
        if not module.name.startswith(("nodegen.__main__", "nodegen_toolkit.torch")):
            importlib.import_module(module.name)
for line in sys.argv[1:]:
    assert main(line.split()) == 0, line
"""


def test_every_module_imports_and_the_commands_run(tmp_path):
    (tmp_path / "ops.yaml").write_text(SPEC)
    model = write(tmp_path, parse("g (float[2] x) => (float[2] y) { y = Relu(x) }")).name
    commands = [
        "generate ops.yaml --out half_ops",
        "test half_ops --draws 1",
        f"run {model} --seed 0 --out y.npz",
        f"quantize {model} --weights-only 8 --out small.onnx",
        f"bundle {model} --plain --out net",
    ]
    subprocess.run([sys.executable, "-c", SCRIPT, *commands], cwd=tmp_path, check=True)
    assert (tmp_path / "net" / "net.c").is_file()
