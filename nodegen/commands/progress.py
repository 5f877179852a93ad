"""Progress bars for the commands that take long."""

from collections.abc import Callable
from typing import Any

from tqdm import tqdm


def progress_bar(**options: Any) -> Any:
    """A bar on stderr, if that is a terminal."""
    return tqdm(**options, leave=False, disable=None)


def progress_on(bar: Any) -> Callable[[str, int, int], None] | None:
    """A function that shows a task and its steps on a bar, or None if the bar is hidden."""

    def show(task: str, done: int, total: int) -> None:
        if not done or (task, total) != (bar.desc, bar.total):
            bar.set_description_str(task, refresh=False)
            bar.reset(total)
        bar.update(done - bar.n)

    return None if bar.disable else show


def progress_with_bars() -> Callable[[str, int, int], None]:
    """A function that shows each task that takes long on a bar of its own, until that is done."""
    bars: list[Any] = []

    def show(task: str, done: int, total: int) -> None:
        if not bars:
            bars.append(progress_bar(desc=task, total=total, delay=1))
        bars[0].update(done - bars[0].n)
        if done == total:
            bars.pop().close()

    return show
