"""Black's processes serve one package after another."""

import pytest

from nodegen.diagnostics import CommandError
from nodegen.emit import formatting
from nodegen.emit.formatting import Formatter


def formatted(code):
    with Formatter(None) as formatter:
        return formatter.format({"module.py": code})["module.py"]


def test_a_worker_is_kept_and_is_replaced_once_it_has_ended():
    assert formatted("x=1") == "x = 1\n"
    worker = formatting._idle[-1]
    assert formatted("x=2") == "x = 2\n"
    assert formatting._idle[-1] is worker
    worker.kill()
    worker.wait()
    assert formatted("x=3") == "x = 3\n"


def test_a_failure_does_not_spoil_the_next_package():
    with pytest.raises(CommandError, match="black failed"):
        formatted("def (")
    assert formatted("x=1") == "x = 1\n"
