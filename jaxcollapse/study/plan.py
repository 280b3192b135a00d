"""A request, checked and expanded into grid cells before any work starts."""

import itertools
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxcollapse.models.base import Model, digest, program_text
from jaxcollapse.models.custom import as_model
from jaxcollapse.parameters import one_of, real, unknown, whole
from jaxcollapse.regimes import BUILT_IN, Power, Regime, parse
from jaxcollapse.study.devices import host_memory
from jaxcollapse.study.quantiles import BINS
from jaxcollapse.study.seeds import seed_range

MOST_ROUNDS = 10**7  # float32 counts rounds exactly up to 2²⁴.
MOST_CELLS = 10**5
MOST_REGIMES = 64


class Cell(NamedTuple):
    model: Model
    regimes: list[Regime]


@dataclass(frozen=True)
class Layout:
    """What a result holds. Tallies can be merged exactly when their layouts agree."""

    model: str
    parameters: dict[str, Any]
    """The model's parameters, less the swept ones."""
    grid: dict[str, list[Any]]
    metrics: list[str]
    regimes: list[str]
    regime_code: dict[str, str]
    """Fingerprints of the regimes whose names do not define them."""
    rounds: int
    recorded: np.ndarray
    dtype: str
    quantiles: list[float]
    baseline: str | None

    @property
    def baseline_position(self) -> int | None:
        return None if self.baseline is None else self.regimes.index(self.baseline)

    def cells(self) -> list[dict[str, Any]]:
        """Every cell's full parameters, the last swept one varying fastest."""
        return [{**self.parameters, **swept} for swept in _product(self.grid)]

    def cell_keys(self) -> list[str]:
        return [json.dumps(cell, sort_keys=True) for cell in self.cells()]

    def difference(self, other: "Layout") -> str | None:
        """The first way, besides cells, in which `other` is a different experiment."""
        for name in "model", "metrics", "regimes", "rounds", "dtype", "quantiles", "baseline":
            if getattr(self, name) != getattr(other, name):
                return f"{name} is {getattr(other, name)}, not {getattr(self, name)}"
        if self.regime_code != other.regime_code:
            return f"code or schedule for {', '.join(self.regime_code)} differs"
        if not np.array_equal(self.recorded, other.recorded):
            return "recorded rounds differ"
        for name in {**other.parameters, **other.grid}:
            for value in other.values(name):
                if value not in self.values(name):
                    ours = ", ".join(map(str, self.values(name))) or "unset"
                    return f"{name} is {value!s:.80}, not {ours:.80}"
        return None

    def values(self, name: str) -> list[Any]:
        return self.grid.get(name, [self.parameters[name]] if name in self.parameters else [])


@dataclass(frozen=True)
class Study:
    layout: Layout
    cells: list[Cell]
    seeds: range


def plan(
    model: Any,
    regimes: Any,
    rounds: Any,
    seeds: Any,
    dtype: Any,
    grid: Any = None,
    record: Any = None,
    quantiles: Any = None,
    baseline: Any = None,
) -> Study:
    model = as_model(model)
    rounds = whole(1, MOST_ROUNDS)("rounds", rounds)
    grid = _checked_grid(grid)
    regimes = [parse(regime, grid) for regime in _as_list("regimes", regimes)]
    whole(1, MOST_REGIMES)("the number of regimes", len(regimes))
    labels = _distinct("regimes", [regime.label(grid) for regime in regimes])

    on_model = model.sweepable()
    on_regimes = [name for regime in regimes for name in regime.parameters]
    for name in grid:
        if name not in on_model + on_regimes:
            raise unknown("a grid parameter", name, list(dict.fromkeys(on_model + on_regimes)))

    def make_cell(values: dict[str, Any]) -> Cell:
        def apply(owner: Any, names: Iterable[str]) -> Any:
            changes = {name: values[name] for name in names if name in values}
            return owner.replace(**changes) if changes else owner

        return Cell(apply(model, on_model), [apply(r, r.parameters) for r in regimes])

    cells = [make_cell(values) for values in _product(grid)]
    # Read the values back as their checks cleaned them, so that 1e2 and 100 are one cell.
    stride = len(cells)
    for name, values in grid.items():
        stride //= len(values)
        along = cells[: stride * len(values) : stride]
        grid[name] = _distinct(f"the values of {name}", [_value(cell, name) for cell in along])

    if baseline is not None:
        baseline = one_of(*labels)("baseline", parse(baseline, grid).label(grid))
    levels = [] if quantiles is None else _as_list("quantiles", quantiles)
    layout = Layout(
        model=type(model).__name__,
        parameters={name: value for name, value in model.describe().items() if name not in grid},
        grid=grid,
        metrics=list(model.metrics),
        regimes=labels,
        regime_code=_regime_code(dict(zip(labels, regimes, strict=True)), rounds),
        rounds=rounds,
        recorded=_recorded(record, rounds),
        dtype=_dtype(dtype),
        quantiles=sorted({real(0, 1)("a quantile", level) for level in levels}),
        baseline=baseline,
    )
    points = len(cells) * len(layout.metrics) * len(labels) * len(layout.recorded)
    require_memory(
        points * 8 * (40 + 10 * BINS * bool(levels)),
        f"a result of {len(cells):,} cells × {len(layout.recorded):,} rounds",
        "record fewer rounds, as with record='log'",
    )
    return Study(layout, cells, seed_range(seeds))


def require_memory(needed: float, what: str, advice: str, available: int | None = None) -> None:
    available = host_memory() if available is None else available
    if needed > available:
        raise ValueError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, but {available / 1e9:,.1f} GB "
            f"is available; {advice}"
        )


def _as_list(name: str, values: Any) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        return [values]
    listed = list(itertools.islice(values, MOST_ROUNDS + 1))
    if not listed:
        raise ValueError(f"{name} must hold at least one value, got {values!r}")
    return listed


def _distinct(name: str, values: list[Any]) -> list[Any]:
    if len(set(values)) < len(values):
        raise ValueError(f"{name} must be distinct, got {values!s:.200}")
    return values


def _checked_grid(grid: Any) -> dict[str, list[Any]]:
    if grid is not None and not isinstance(grid, Mapping):
        raise TypeError(f"grid must map parameters to lists of values, got {grid!r}")
    lists = {name: _as_list(f"grid[{name!r}]", values) for name, values in (grid or {}).items()}
    whole(1, MOST_CELLS)("the number of grid cells", math.prod(map(len, lists.values())))
    return lists


def _product(grid: Mapping[str, Sequence[Any]]) -> Iterable[dict[str, Any]]:
    return (dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values()))


def _value(cell: Cell, name: str) -> Any:
    owners = [cell.model.describe(), *(regime.parameters for regime in cell.regimes)]
    value = next(owner[name] for owner in owners if name in owner)
    if value is None:
        raise ValueError(f"a grid cannot hold None, as {name} does; give the value that it means")
    return " ".join(map(repr, value)) if isinstance(value, list) else value


def _dtype(dtype: Any) -> str:
    name = np.dtype(dtype).name if isinstance(dtype, type | np.dtype) else dtype
    return str(one_of("float32", "float64")("dtype", name))


def _recorded(record: Any, rounds: int) -> np.ndarray:
    if record is None:
        return np.arange(1, rounds + 1)
    if isinstance(record, str):
        if one_of("log", "last")("record", record) == "last":
            return np.array([rounds])
        twenty_a_decade = 10 ** np.arange(0, math.log10(rounds), 0.05)
        return np.unique(np.append(twenty_a_decade.round(), rounds).astype(int))
    check = whole(1, rounds)
    return np.unique([check("a recorded round", round) for round in _as_list("record", record)])


def _regime_code(regimes: dict[str, Regime], rounds: int) -> dict[str, str]:
    code = {}
    for label, regime in regimes.items():
        if type(regime) not in BUILT_IN.values():
            code[label] = _inspect(regime.replace(sizes=None))
        if regime.sizes is not None and not isinstance(regime.sizes, Power):
            code[label] = digest(code.get(label, ""), regime.batch_sizes(rounds))
    return code


def _inspect(regime: Regime) -> str:
    """Check that a user's regime averages its batches, and fingerprint its code."""

    def pooled(regime: Regime, batches: Any, size: Any) -> Any:
        pool = regime.start(batches[0])
        for batch in batches[1:]:
            pool = regime.add(pool, batch, size)
        return regime.read(pool)

    markers, values = jnp.eye(4), jnp.array([3.0, -1.0, 0.5, 2.0])
    weights = np.asarray(pooled(regime, markers, 1.0))
    averages = weights.shape == (4,) and weights.min() > -1e-6 and abs(weights.sum() - 1) < 1e-5
    if not averages or not np.isclose(pooled(regime, values, 1.0), weights @ values, atol=1e-4):
        raise ValueError(
            f"regime {regime.name} must return a weighted average of its batches, with weights "
            f"that are non-negative, sum to 1 and ignore the data; in round 4 they are {weights}"
        )
    return digest(program_text(pooled, regime, markers, 1.0))
