"""A run's folder: one writer at a time, atomic writes, and nothing damaged ever trusted."""

import contextlib
import gzip
import io
import os
import shutil
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock
import xarray as xr

from jaxcollapse.models.base import digest
from jaxcollapse.study.layout import Layout
from jaxcollapse.study.result import check_format, take_apart
from jaxcollapse.study.seeds import Seeds
from jaxcollapse.study.summary import Tally

RESULT = "result.nc"
CHECKPOINT = "checkpoint.nc.gz"
CSV, PLOT = DERIVED = "result.csv", "plot.png"
ROUNDS = "unfinished-rounds"
SAMPLES = "generated-samples"

_LEAST_INTERVAL = 2.0


class DamagedError(ValueError):
    """A stored file does not hold what was written to it."""


def load(path: str | os.PathLike[str]) -> xr.Dataset:
    """Reopen a result, from a run's folder or its `result.nc`. No code in a file is ever run."""
    path = Path(path).expanduser()
    file = path / RESULT if path.is_dir() else path
    if not file.is_file():
        unfinished = (path / CHECKPOINT).exists()
        hint = "its run is unfinished, so repeat the command" if unfinished else "no such file"
        raise ValueError(f"cannot load {file}: {hint}")
    return _read(file)


def _read(file: Path) -> xr.Dataset:
    stored = file.read_bytes()
    try:
        data = gzip.decompress(stored) if file.suffix == ".gz" else stored
        result = xr.load_dataset(io.BytesIO(data), engine="h5netcdf")
    except Exception as error:  # HDF5 reports damage in many ways.
        raise DamagedError(f"{file} is damaged or is not a netCDF file ({error})") from None
    check_format(result, str(file))
    expected = result.attrs.pop("checksum", None)
    if expected not in (None, _checksum(result)):
        raise DamagedError(f"{file} is damaged: its contents do not match its checksum")
    return result


def _checksum(result: xr.Dataset) -> str:
    texts = [f"{name}={value}" for name, value in sorted(result.attrs.items())]
    arrays = [result[name].values for name in sorted(map(str, result.variables))]
    numbers = [str(a.tolist()) if a.dtype.kind in "OUT" else a.astype("<f8") for a in arrays]
    return digest(*texts, *numbers)


def _encode(result: xr.Dataset) -> bytes:
    sealed = result.assign_attrs(checksum=_checksum(result))
    buffer = io.BytesIO()
    # `to_netcdf` would ask any running Dask cluster for a lock.
    with xr.backends.H5NetCDFStore.open(buffer, "w", lock=False) as file:
        sealed.dump_to_store(file)
    return buffer.getvalue()


def write_atomically(file: Path, data: bytes) -> None:
    """After a crash or a full disk, `file` holds either its old contents or all of the new."""
    draft = file.with_name(f".{file.name}.part")
    try:
        with draft.open("wb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(file)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(file)) from None
    finally:
        draft.unlink(missing_ok=True)


def folder_path(out: Any) -> Path:
    if not isinstance(out, str | os.PathLike):
        raise TypeError(f"out must be the path of a folder, got {out!r}")
    return Path(out).expanduser().absolute()


def writable_folder(out: Any) -> Path:
    path = folder_path(out)
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        raise ValueError(f"out must be a writable folder, got {path}: {error.strerror}") from None
    return path


class Folder:
    """A run's folder, locked for writing. The lock dies with its process."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._due = time.monotonic() + _LEAST_INTERVAL

    @classmethod
    @contextlib.contextmanager
    def claim(cls, out: Any) -> Iterator["Folder"]:
        path = writable_folder(out)
        try:
            lock = filelock.FileLock(path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise ValueError(f"another run is writing to {path}; use another folder") from None
        with lock:
            yield cls(path)

    def resume(self, layout: Layout, seeds: range, overwrite: bool) -> list[Tally | None]:
        """What is already done of each cell. Refuses a request that would lose stored work."""
        if overwrite:
            self.clear()
        try:
            done = self._stored(layout, Seeds((seeds,)))
        except ValueError as error:
            raise ValueError(f"{error}. Use another folder, or ask to overwrite") from None
        return [done.get(key) for key in layout.cell_keys()]

    def _stored(self, layout: Layout, seeds: Seeds) -> dict[str, Tally | None]:
        stored = self._latest()
        if stored is None:
            return {}
        theirs, tallies, _, _ = take_apart(stored)
        if difference := layout.difference(theirs):
            raise ValueError(f"{self.path} holds a different run: its {difference}")
        if extra := Seeds.parse(stored.attrs["seeds"]) - seeds:
            raise ValueError(f"{self.path} holds seeds {extra}, which this run would drop")
        return dict(zip(theirs.cell_keys(), tallies, strict=True))

    def _latest(self) -> xr.Dataset | None:
        if (self.path / CHECKPOINT).exists():
            try:
                return _read(self.path / CHECKPOINT)
            except DamagedError as error:
                warnings.warn(f"{error}; its work will be done again", stacklevel=1)
        return _read(self.path / RESULT) if (self.path / RESULT).exists() else None

    def clear(self) -> None:
        for name in (CHECKPOINT, RESULT, *DERIVED):
            (self.path / name).unlink(missing_ok=True)
        for name in ROUNDS, SAMPLES:
            shutil.rmtree(self.path / name, ignore_errors=True)

    def checkpoint(self, snapshot: Callable[[], xr.Dataset], now: bool = False) -> None:
        """Save if a save is due. They are spaced to take at most 2% of the time."""
        started = time.monotonic()
        if now or started >= self._due:
            write_atomically(self.path / CHECKPOINT, gzip.compress(_encode(snapshot()), 0))
            self._due = started + max(_LEAST_INTERVAL, 50 * (time.monotonic() - started))

    def finish(self, result: xr.Dataset) -> None:
        write_atomically(self.path / RESULT, _encode(result))
        for outdated in (CHECKPOINT, *DERIVED):
            (self.path / outdated).unlink(missing_ok=True)
        shutil.rmtree(self.path / ROUNDS, ignore_errors=True)
