"""Runs calls in a process each, so that one that crashes takes no other with it."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from itertools import islice
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple, TypeVar

from nodegen.diagnostics import CommandError

_Key = TypeVar("_Key")


class Failure(NamedTuple):
    """Why a call has given no result."""

    problem: str


def in_processes(
    calls: Mapping[_Key, Callable[[], Any]], jobs: int, modules: list[str]
) -> Generator[tuple[_Key, Any], None, None]:
    """Yield the key of each call with its result or a Failure, as they end. `jobs` run at a time.

    Where processes can fork, the `modules` are imported once for all. Closing the generator kills
    those that still run.
    """
    can_fork = "forkserver" in multiprocessing.get_all_start_methods()
    context: Any = multiprocessing.get_context("forkserver" if can_fork else "spawn")
    if can_fork:
        context.set_forkserver_preload(modules)
        # The server and its processes inherit this, and so leave Ctrl-C to the parent.
        with _on_interrupt(signal.SIG_IGN):
            import_module("multiprocessing.forkserver").ensure_running()
    waiting, running = iter(calls), dict[Any, tuple[_Key, Any]]()
    try:
        while True:
            for key in islice(waiting, jobs - len(running)):
                reader, writer = context.Pipe(duplex=False)
                process = context.Process(target=_serve, args=(calls[key], writer))
                with writer, _uninterrupted():
                    process.start()
                    running[reader] = key, process
            if not running:
                return
            for reader in wait(running):
                key, process = running[reader]
                result = _result_of(reader, process)
                del running[reader]
                yield key, result
    finally:
        for reader, (_, process) in running.items():
            process.kill()
            process.join()
            reader.close()


@contextmanager
def _on_interrupt(handler: Any) -> Iterator[None]:
    before = signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Put Ctrl-C off until the block ends, so that no process is left half started."""
    caught: list[int] = []
    with _on_interrupt(lambda number, frame: caught.append(number)):
        yield
    if caught:
        signal.raise_signal(signal.SIGINT)


def _result_of(reader: Any, process: Any) -> Any:
    try:
        with reader:
            result = reader.recv()
    except (EOFError, OSError):
        result = None
    process.join()
    return Failure(_death(process.exitcode)) if result is None else result


def _death(status: int) -> str:
    if status >= 0:
        return f"its process ended with the status {status}"
    if -status == signal.SIGKILL:
        return "its process was killed, perhaps for lack of memory; try fewer --jobs"
    return f"its process crashed: {signal.strsignal(-status)}"


def _serve(call: Callable[[], Any], writer: Connection) -> None:
    # If the parent is killed, nobody waits for the result.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        result = call()
    except CommandError as error:
        result = Failure(str(error))
    except MemoryError:
        result = Failure("it ran out of memory; try fewer --jobs")
    except Exception as error:
        result = Failure(f"it failed with {type(error).__name__}: {error}")
    writer.send(result)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
