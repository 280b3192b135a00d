"""A request, checked and expanded into grid cells before any work starts."""

import itertools
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxcollapse.models.base import Model
from jaxcollapse.models.custom import as_model
from jaxcollapse.parameters import one_of, real, unknown, whole
from jaxcollapse.regimes import MOST_ROUNDS, Regime, parse
from jaxcollapse.study.devices import host_memory
from jaxcollapse.study.quantiles import BINS
from jaxcollapse.study.regime_checks import check_averages, fingerprint
from jaxcollapse.study.seeds import seed_range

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
    given = _as_list("regimes", regimes)
    whole(1, MOST_REGIMES)("the number of regimes", len(given))
    choices = [_Choice.of(regime, grid) for regime in given]
    labels = _distinct("regimes", [choice.label for choice in choices])
    cells, grid = _expand(model, choices, grid)
    codes = {choice.label: fingerprint(choice.regime, rounds) for choice in choices}

    if baseline is not None:
        baseline = one_of(*labels)("baseline", _Choice.of(baseline, grid).label)
    levels = [] if quantiles is None else _as_list("quantiles", quantiles)
    layout = Layout(
        model=type(model).__name__,
        parameters={
            name: _text(value) for name, value in model.describe().items() if name not in grid
        },
        grid=grid,
        metrics=list(model.metrics),
        regimes=labels,
        regime_code={label: code for label, code in codes.items() if code},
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


class _Choice(NamedTuple):
    """A regime as it was asked for, and those of its parameters that the grid sweeps."""

    regime: Regime
    swept: list[str]

    @classmethod
    def of(cls, given: Any, grid: Mapping[str, Any]) -> "_Choice":
        regime = parse(given, grid)
        names_its_value = isinstance(given, str) and ":" in given
        return cls(regime, [] if names_its_value else [n for n in regime.parameters if n in grid])

    @property
    def label(self) -> str:
        return self.regime.label(self.swept)


def _expand(
    model: Model, choices: list[_Choice], grid: dict[str, list[Any]]
) -> tuple[list[Cell], dict[str, list[Any]]]:
    """The cells, and the grid's values as their checks cleaned them: 1e2 and 100 are one value."""
    owners: list[tuple[Any, list[str]]] = [(model, [n for n in model.sweepable() if n in grid])]
    owners += choices
    for name in grid:
        if any(name in swept for _, swept in owners):
            continue
        if any(name in regime.parameters for regime, _ in choices):
            raise ValueError(f"to sweep {name}, leave its value out of the regime's name")
        names = [*model.sweepable(), *(n for regime, _ in choices for n in regime.parameters)]
        raise unknown("a grid parameter", name, list(dict.fromkeys(names)))

    def vary(owner: Any, swept: list[str], values: dict[str, Any]) -> Any:
        return owner.replace(**{name: values[name] for name in swept}) if swept else owner

    varied = [[vary(*owner, values) for owner in owners] for values in _product(grid)]
    for regime in {regime for _, *regimes in varied for regime in regimes}:
        check_averages(regime)

    cleaned, stride = {}, len(varied)
    for name, values in grid.items():
        stride //= len(values)
        place = next(place for place, (_, swept) in enumerate(owners) if name in swept)
        along = [parts[place] for parts in varied[: stride * len(values) : stride]]
        found = [_text((part.parameters if place else part.describe())[name]) for part in along]
        if None in found:
            raise ValueError(f"a grid cannot hold None, as {name} does; give the value it means")
        cleaned[name] = _distinct(f"the values of {name}", found)
    return [Cell(model, [r.simplest() for r in regimes]) for model, *regimes in varied], cleaned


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


def _text(value: Any) -> Any:
    """A list as one string, which can be a coordinate and which the model accepts back."""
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
