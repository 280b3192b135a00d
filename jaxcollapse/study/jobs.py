"""Grouping cells by the program that they need, and sizing that program for the device."""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count, groupby
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcollapse.chain import Chain
from jaxcollapse.pools import pool_for
from jaxcollapse.study import summary
from jaxcollapse.study.devices import Hardware, settings
from jaxcollapse.study.kernel import Kernel, Structure, Tile, compiled
from jaxcollapse.study.plan import Cell, Study, require_memory
from jaxcollapse.study.quantiles import Sketch
from jaxcollapse.study.seeds import Seeds
from jaxcollapse.study.summary import Tally


class Budget(NamedTuple):
    state: int
    """Bytes of state in a block of seeds: it should stay in cache."""
    lanes: int
    scores: int
    """Bytes of scores held before they are summarised."""
    call: float
    """Work in one call: enough to hide its overhead, and short enough for Ctrl-C."""


_CPU = Budget(state=2**16, lanes=2**10, scores=2**18, call=2e8)
_ACCELERATOR = Budget(state=2**25, lanes=2**20, scores=2**28, call=4e10)
_MOST_TILES = 256
_TURN = threading.Lock()


class Piece(NamedTuple):
    """Consecutive seeds of one cell."""

    cell: int
    numbers: list[float]
    seeds: range


Watch = Callable[[float], None]
"""Told how many seeds' worth of work has just been done. It raises to abandon the work."""


@dataclass(eq=False)
class Job:
    """All that a worker needs to run any cell of one structure."""

    kernel: Kernel
    arrays: list[np.ndarray]
    sizes: np.ndarray
    """Batch sizes, as (leg, segment, round, regime): a long chain is played one leg a call."""
    recorded: np.ndarray
    dtype: str
    tiles: int
    """The most tiles in one call."""
    exclusive: bool
    _placed: dict[Any, Any] = field(default_factory=dict)

    @property
    def _leg(self) -> int:
        return self.sizes.shape[1] * self.sizes.shape[2]

    def tallies(self, pieces: Sequence[Piece], device: Any, watch: Watch) -> dict[int, Tally]:
        """Summarise pieces, by cell."""
        found: dict[int, Tally] = {}
        for tiles, moments, values in self._play(pieces, device, watch):
            counts = np.array([len(tile.seeds) for tile in tiles], float)
            mean, deviation, nonfinite = moments.astype(float).swapaxes(0, 1)
            squares = deviation**2 * counts[:, None, None, None]
            end = 0
            for cell, group in groupby(tiles, lambda tile: tile.cell):
                spans = [tile.seeds for tile in group]
                own = slice(end, end := end + len(spans))
                pooled = summary.pool(counts[own], mean[own], squares[own], nonfinite[own])
                sketch = None if values is None else Sketch.of(_used(tiles[own], values[own]))
                found[cell] = Tally(Seeds.of(spans), *pooled, sketch).merge(found.get(cell))
        return found

    def values(self, pieces: Sequence[Piece], device: Any, watch: Watch) -> np.ndarray:
        """Every seed's scores, as (metric, regime, round, seed)."""
        played = self._play(pieces, device, watch)
        return np.concatenate([_used(tiles, values) for tiles, _, values in played], axis=-1)

    def _play(self, pieces: Sequence[Piece], device: Any, watch: Watch) -> Iterator[Any]:
        lanes = self.kernel.lanes
        tiles = [
            Piece(cell, numbers, seeds[first : first + lanes])
            for cell, numbers, seeds in pieces
            for first in range(0, len(seeds), lanes)
        ]
        play = self._at_once if len(self.sizes) == 1 else self._by_legs
        for first in range(0, len(tiles), self.tiles):
            some = tiles[first : first + self.tiles]
            turn = _TURN if self.exclusive else contextlib.nullcontext()
            with turn, settings(self.dtype), jax.default_device(device):
                if device not in self._placed:
                    self._placed[device] = jax.device_put(self.arrays, device)
                outputs = play(some, self._placed[device], device.platform, watch)
            yield some, *outputs

    def _at_once(self, tiles: list[Piece], arrays: Any, platform: str, watch: Watch) -> Any:
        whole = compiled("whole", platform)
        moments, values = whole(self.kernel, arrays, self._stack(tiles), len(tiles), self.sizes[0])
        kept = self._recorded(np.asarray(moments)[: len(tiles)], values, 0)
        watch(sum(len(tile.seeds) for tile in tiles))
        return kept

    def _by_legs(self, tiles: list[Piece], arrays: Any, platform: str, watch: Watch) -> Any:
        tile = Tile(*(stacked[0] for stacked in self._stack(tiles)))
        states = compiled("start", platform)(self.kernel, arrays, tile)
        advance, kept = compiled("advance", platform), []
        for done, sizes in zip(count(0, self._leg), self.sizes):
            states, (moments, values) = advance(self.kernel, arrays, tile, states, done + 1, sizes)
            kept.append(self._recorded(np.asarray(moments), values, done))
            watch(len(tiles[0].seeds) / len(self.sizes))
        moments, values = zip(*kept, strict=True)
        joined = np.concatenate(values, axis=-2)[None] if self.kernel.keep_values else None
        return np.concatenate(moments, axis=-1)[None], joined

    def _recorded(self, moments: np.ndarray, values: Any, done: int) -> tuple[np.ndarray, Any]:
        """The recorded rounds of the leg that follows `done` rounds."""
        ends = self.recorded.searchsorted([done, done + self._leg], side="right")
        rounds = self.recorded[slice(*ends)] - done - 1
        return moments.take(rounds, -1), None if values is None else np.take(np.asarray(values), rounds, -2)

    def _stack(self, tiles: list[Piece]) -> Tile:
        numbers = np.zeros((self.tiles, len(tiles[0].numbers)), self.dtype)
        seeds = np.zeros((self.tiles, 3), np.uint32)
        numbers[: len(tiles)] = [tile.numbers for tile in tiles]
        seeds[: len(tiles)] = [(s.start % 2**32, s.start >> 32, len(s)) for *_, s in tiles]
        return Tile(numbers, seeds)


def _used(tiles: Sequence[Piece], values: np.ndarray) -> np.ndarray:
    parts = [lanes[..., : len(tile.seeds)] for tile, lanes in zip(tiles, values, strict=True)]
    return np.concatenate(parts, axis=-1)


def prepare(
    study: Study, hardware: Hardware, chunk: int | None, keep_values: bool
) -> list[tuple[Job, list[float]]]:
    """Each cell's job and traced numbers. Refuses what the device cannot hold."""
    layout = study.layout
    if layout.dtype == "float64" and hardware.platform == "tpu":
        raise ValueError("dtype float64 is not available on a TPU; use float32 or device='cpu'")
    jobs: dict[Any, Job] = {}
    prepared = []
    for cell in study.cells:
        chains, positions = chains_of(cell, layout.rounds)
        leaves, tree = jax.tree.flatten(chains)
        is_array = tuple(isinstance(leaf, np.ndarray) for leaf in leaves)
        structure = Structure(tree, is_array, positions, tuple(layout.metrics))
        arrays = [leaf for leaf in leaves if isinstance(leaf, np.ndarray)]
        numbers = [leaf for leaf in leaves if not isinstance(leaf, np.ndarray)]
        key = structure, *map(_identity, arrays)
        if key not in jobs:
            seeds = min(len(study.seeds), chunk or len(study.seeds))
            jobs[key] = _size(study, structure, chains, arrays, len(numbers), hardware, seeds, keep_values)
        prepared.append((jobs[key], numbers))
    return prepared


def chains_of(cell: Cell, rounds: int) -> tuple[list[Chain], tuple[tuple[int, ...], ...]]:
    """One chain for each distinct form, and the positions of its regimes."""
    groups: dict[Any, tuple[Any, dict[int, Any]]] = {}
    for position, regime in enumerate(cell.regimes):
        form = cell.model.form(regime, rounds)
        leaves, tree = jax.tree.flatten(form)
        _, pools = groups.setdefault((tree, *map(_identity, leaves)), (form, {}))
        pools[position] = pool_for(regime, rounds, form.rows)
    chains = [Chain(form, list(pools.values())) for form, pools in groups.values()]
    return chains, tuple(tuple(pools) for _, pools in groups.values())


def _identity(leaf: Any) -> Any:
    """A key that is equal for equal leaves. Large arrays are data, which models share."""
    if isinstance(leaf, float):
        return leaf
    if isinstance(leaf, np.ndarray) and leaf.nbytes < 2**23:
        return leaf.shape, leaf.tobytes()
    return id(leaf)


def _size(
    study: Study,
    structure: Structure,
    chains: list[Chain],
    arrays: list[np.ndarray],
    numbers: int,
    hardware: Hardware,
    seeds: int,
    keep_values: bool,
) -> Job:
    layout = study.layout
    budget = _CPU if hardware.platform == "cpu" else _ACCELERATOR
    forms = [chain.form for chain in chains]
    itemsize = np.dtype(layout.dtype).itemsize
    shapes = tuple(jax.ShapeDtypeStruct(array.shape, array.dtype) for array in arrays)
    stored, largest = _footprint(structure, numbers, shapes, layout.dtype)
    peak = 4 * (stored + largest) * itemsize
    advice = "use fewer rounds, samples or dimensions"
    require_memory(peak, "one seed of this model", advice, hardware.memory)

    work = stored * max(form.effort for form in forms) + 8
    wanted = max(budget.state / (stored * itemsize), *(form.fewest_lanes for form in forms))
    affordable = min(hardware.memory / 8 / peak, 50 * budget.call / work)
    lanes = _power_of_two(min(wanted, budget.lanes, affordable, 2 * seeds - 1))

    burst = max(form.burst for form in forms)
    scores = len(layout.metrics) * len(layout.regimes) * lanes * itemsize
    affordable = 5 * budget.call / (work * lanes)
    held = 16 * budget.scores / scores if keep_values else 2**14
    _, leg = _divide(layout.rounds, min(affordable, held), burst)
    segments, length = _divide(leg, max(budget.scores / scores, 32), burst)
    legs = math.ceil(layout.rounds / (segments * length))
    sizes = np.ones((legs * segments * length, len(layout.regimes)), layout.dtype)
    for position, regime in enumerate(study.cells[0].regimes):
        sizes[: layout.rounds - 1, position] = regime.batch_sizes(layout.rounds)[1:]

    tiles = budget.call / (work * lanes * layout.rounds)
    if keep_values:
        tiles = min(tiles, held / leg)
    baseline = None if layout.baseline is None else layout.regimes.index(layout.baseline)
    return Job(
        Kernel(structure, lanes, baseline, keep_values),
        arrays,
        sizes.reshape(legs, segments, length, -1),
        layout.recorded,
        layout.dtype,
        tiles=1 if legs > 1 else _power_of_two(min(tiles, _MOST_TILES)),
        exclusive=hardware.platform == "cpu" and any(form.exclusive for form in forms),
    )


def _divide(rounds: int, longest: float, burst: int) -> tuple[int, int]:
    """Cut rounds into equal parts of whole bursts, with the least left over: (parts, length)."""
    bursts = math.ceil(rounds / burst)
    fewest = math.ceil(bursts / max(longest // burst, 1))
    parts = min(range(fewest, 2 * fewest), key=lambda parts: -bursts % parts + parts / 4)
    return parts, burst * math.ceil(bursts / parts)


def _power_of_two(at_most: float) -> int:
    return 1 << max(int(at_most), 1).bit_length() - 1


@lru_cache(maxsize=256)
def _footprint(structure: Structure, numbers: int, arrays: Any, dtype: str) -> tuple[int, int]:
    """How many numbers one seed carries between rounds, and the most in any array of its set-up."""
    with settings(dtype):
        tile = Tile(np.zeros(numbers, dtype), np.zeros(3, np.uint32))
        program = jax.make_jaxpr(Kernel(structure, lanes=1).start)(arrays, tile)
    made = [math.prod(out.aval.shape) for step in program.eqns for out in step.outvars]
    return sum(math.prod(out.shape) for out in program.out_avals), max(made)
