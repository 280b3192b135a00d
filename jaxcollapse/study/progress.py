"""A progress bar for terminals and notebooks, which stays quiet in a log."""

import contextlib
import time
from collections.abc import Callable, Iterator

_DELAY = 1.0


@contextlib.contextmanager
def progress_bar(show: bool, seeds: int, rounds: int) -> Iterator[Callable[[float], None]]:
    """Yields a function to call with the seeds just finished. Short jobs never show the bar."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    if not show or not (console.is_terminal or console.is_jupyter):
        yield lambda seeds: None
        return

    bar = progress.Progress(
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[rate]:.3g} seed-rounds/s"),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left"),
        console=console,
        transient=True,
        refresh_per_second=4,
    )
    task = bar.add_task("", total=seeds, rate=0, visible=False)
    started = time.monotonic()

    def advance(seeds: float) -> None:
        rate = (bar.tasks[0].speed or 0) * rounds
        bar.update(task, advance=seeds, rate=rate, visible=time.monotonic() > started + _DELAY)

    with bar:
        yield advance
