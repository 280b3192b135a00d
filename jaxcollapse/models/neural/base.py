"""What all neural models share: their options, their data, and their place in the loop."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcollapse.extras import require
from jaxcollapse.form import Form, SlowForm
from jaxcollapse.models.base import Model, digest, plain, program_text
from jaxcollapse.models.table import refuse_fresh_real
from jaxcollapse.parameters import Check, one_of, option, optional, real, whole
from jaxcollapse.random import Stream
from jaxcollapse.regimes import Regime

_MOST_TESTED = 2048
_SHOWN = 512
"""How many samples are drawn to measure their diversity."""


class Network(Protocol):
    """An equinox module with these two methods, each written for one row."""

    def loss(self, row: Any, key: Array) -> Array:
        """What training minimises, and `test_loss` reports."""

    def generate(self, row: Any, key: Array) -> Any:
        """A new row to stand in for the real `row`, which it may condition on or ignore."""


class Data:
    """Real rows, as a pytree of arrays, already split. Test rows never enter a pool."""

    def __init__(self, train: Any, test: Any, meta: Any = None) -> None:
        self.train, self.test, self.meta = train, test, meta
        self.digest = digest(*jax.tree.leaves((train, test)))

    @classmethod
    def split(cls, rows: Any, groups: np.ndarray | None = None) -> "Data":
        """Hold out a tenth of the groups of rows, always the same ones."""
        groups = np.arange(count(rows)) if groups is None else groups
        distinct = groups.max() + 1
        if distinct < 2:
            raise ValueError("data must hold at least 2 items, one to train on and one to test on")
        ranks = np.random.RandomState(0).permutation(distinct)[groups]  # A frozen generator.
        order, held = np.argsort(ranks, kind="stable"), (ranks < max(distinct // 10, 1)).sum()
        return cls(take(rows, order[held:]), take(rows, order[:held]))


def count(rows: Any) -> int:
    lengths = {np.shape(leaf)[:1] for leaf in jax.tree.leaves(rows)}
    if len(lengths) != 1 or lengths <= {(), (0,)}:
        raise ValueError(f"data must be arrays with one non-empty first axis, got {lengths}")
    return lengths.pop()[0]


def take(rows: Any, index: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], rows)


def data_from(read: Callable[[Path], Data], given: Callable[[Any], Data] | None = None) -> Check:
    """Checks a `data` field: a path for `read`, or something in memory for `given`."""

    def check(name: str, value: Any) -> Data:
        if isinstance(value, Data):
            return value
        if isinstance(value, str | os.PathLike):
            if not (path := Path(value).expanduser()).exists():
                raise ValueError(f"{name} must be an existing path, got {value}")
            return read(path)
        if value is None or given is None:
            raise TypeError(f"{name} must be given as a path, got {value!r:.60}")
        return given(value)

    return check


def _rows(name: str, value: Any) -> Data:
    if value is None:
        raise TypeError(f"{name} must be an array with one row a sample, or a pytree of them")
    return value if isinstance(value, Data) else Data.split(jax.tree.map(np.asarray, value))


class NeuralModel(Model):
    """Your own network on your own rows. `network` makes a `Network` from a random key."""

    metrics: ClassVar[tuple[str, ...]] = ("test_loss",)

    data: Any = option(None, _rows, "The real rows.")
    network: Callable[[Array], Network] | None = None
    optimizer: Any = None
    """Any optax optimiser. By default Adam with warm-up, cosine decay and clipping."""
    samples: int = option(10**9, whole(1, 10**9), "Train on at most this many real rows.")
    epochs: int = option(1, whole(1, 10**6), "Passes over the pool in each round.")
    steps: int | None = option(
        None, optional(whole(1, 10**9)), "Take this many steps a round, however large the pool."
    )
    batch_size: int = option(32, whole(1, 10**5), "Rows in a training step.")
    learning_rate: float = option(3e-3, real(1e-9, 10), "The default optimiser's peak rate.")
    warm_start: bool = option(False, one_of(False, True), "Start each round from the last network.")

    def build(self, key: Array) -> Network:
        """The built-in network."""
        raise TypeError("network must be given: a function from a random key to an equinox module")

    def rows(self) -> tuple[Any, Any]:
        """The training and test rows."""
        return self.data.train, self.data.test

    def diagnose(self, samples: Any, real: Any) -> dict[str, float]:
        """Metrics besides the test loss, from samples that stand in for held-out rows."""
        return {}

    def exhibit(self, network: Any, samples: Any, real: Any, stem: Path) -> None:
        """Save samples for people to look at."""

    def sweepable(self) -> list[str]:
        return [name for name in super().sweepable() if name != "data"]

    def form(self, regime: Regime, rounds: int) -> Form:
        refuse_fresh_real(regime)
        require("equinox", "neural")
        return _Training(lambda share: None, self)

    def describe(self) -> dict[str, Any]:
        described = {name: plain(getattr(self, name)) for name in self.sweepable()}
        if self.network is not None or self.optimizer is not None:
            described["code"] = digest(program_text(self._rehearse, jax.random.key(0)))
        elif type(self) is NeuralModel:
            self.build(jax.random.key(0))
        return {"data": self.data.digest, **described}

    def _rehearse(self, key: Array) -> Any:
        """One use of everything that a user supplied."""
        require("equinox", "neural")
        from jaxcollapse.models.neural import trainer

        network, rows = (self.network or self.build)(key), take(self.rows()[0], [0])
        made = network.generate(take(rows, 0), key)
        if (shapes := jax.tree.map(np.shape, made)) != jax.tree.map(np.shape, take(rows, 0)):
            raise ValueError(f"generate must return a row shaped like the data's, got {shapes}")
        return made, trainer.rehearse(network, self.optimizer, rows, key)


def with_default(name: str, default: Any) -> Any:
    """One of `NeuralModel`'s options, with another default."""
    [field] = [field for field in dataclasses.fields(NeuralModel) if field.name == name]
    return option(default, **field.metadata)


class _Fit(NamedTuple):
    network: Network
    samples: Any


class _Training(SlowForm):
    """Arrays enter and leave with a seed axis of length 1."""

    model: NeuralModel

    def world(self, stream: Stream | None) -> tuple[Any, Any]:
        train, test = self.model.rows()
        return take(train, slice(self.model.samples)), take(test, slice(_MOST_TESTED))

    def real(self, world: Any, noise: Stream, fit: Any) -> Any:
        return take(world[0], (..., None))

    def sample(self, world: Any, noise: Stream, fit: _Fit, size: Array | None) -> Any:
        return take(self._apply("generate", fit.network, world[0], noise.keys()[0]), (..., None))

    def remember(self, world: Any, fit: _Fit | None) -> Any:
        from jaxcollapse.models.neural import trainer

        if not self.model.warm_start:
            return None
        return trainer.weights(fit.network if fit else self._build(jax.random.key(0)))

    def fit(self, world: Any, pooled: Any, memory: Any, stream: Stream) -> _Fit:
        from jaxcollapse.models.neural import trainer

        start, training, showing = jax.random.split(stream.keys()[0], 3)
        network = self._build(start)
        if memory is not None and stream.round > 1:
            network = trainer.with_weights(network, memory)
        rows, weights = jax.tree.map(np.asarray, pooled)
        network = trainer.train(
            self.model, network, take(rows, (..., 0)), weights, training, self.tick
        )
        return _Fit(network, self._apply("generate", network, _shown(world), showing))

    def score(self, world: Any, fit: _Fit) -> dict[str, Array]:
        # The same noise in every round and regime, so that losses differ only by the network.
        loss = self._apply("loss", fit.network, world[1], jax.random.key(0)).mean(dtype=float)
        scores = {"test_loss": loss, **self.model.diagnose(fit.samples, _shown(world))}
        return {name: jnp.full(1, value) for name, value in scores.items()}

    def footprint(self, batches: int) -> int:
        from jaxcollapse.models.neural import trainer

        weights = jax.eval_shape(lambda key: trainer.weights(self._build(key)), jax.random.key(0))
        learned, batch = (
            sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
            for tree in (weights, self.world(None)[0])
        )
        # Weights come with a copy, gradients and two moments; the pool is copied as it grows.
        return int(5 * learned + 3 * batches * batch)

    def exhibit(self, world: Any, fit: _Fit, stem: Path) -> None:
        self.model.exhibit(fit.network, fit.samples, _shown(world), stem)

    def _build(self, key: Array) -> Network:
        return (self.model.network or self.model.build)(key)

    def _apply(self, method: str, network: Network, rows: Any, key: Array) -> Any:
        from jaxcollapse.models.neural import trainer

        return trainer.apply(method, network, rows, key, self.tick)


def _shown(world: Any) -> Any:
    return take(world[1], slice(_SHOWN))
