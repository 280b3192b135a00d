"""A progress bar for terminals and notebooks, which stays quiet in a log."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from tqdm import tqdm

_DELAY = 1.0
_LAYOUT = "{percentage:3.0f}% |{bar}| {rate_noinv_fmt}, {remaining} left"


@contextlib.contextmanager
def progress_bar(show: bool, seeds: int, rounds: int) -> Iterator[Callable[[float], object]]:
    """Yields a function to call with the seeds just finished. Short jobs never show the bar."""
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    with tqdm(
        total=seeds * rounds,
        unit=" seed-rounds",
        unit_scale=True,
        bar_format=_LAYOUT,
        miniters=0,
        smoothing=0.05,
        delay=_DELAY,
        leave=False,
        disable=not (show and watched),
    ) as bar:
        # Shares of a seed can add up to a hair over the total.
        yield lambda seeds: bar.update(min(seeds * rounds, bar.total - bar.n))
