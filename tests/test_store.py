"""Folders: resuming, extending, refusing, merging, and the stored format."""

import errno
import json
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from checks import COMMAND, cli

import jaxcollapse as jc
from jaxcollapse.study import store
from jaxcollapse.study.devices import cores
from jaxcollapse.study.jobs import CompiledJob

MODEL = jc.LinearRegression(dim=3, samples=20)
OPTIONS = {"rounds": 4, "quantiles": [0.5], "baseline": "replace"}
FIXTURE = Path(__file__).parent / "fixtures" / "format-1"


@pytest.fixture
def computed(monkeypatch):
    """The number of seeds in each call to the device."""
    counts, play = [], CompiledJob.play

    def spy(job, tiles, device, watch):
        counts.append(sum(len(tile.seeds) for tile in tiles))
        return play(job, tiles, device, watch)

    monkeypatch.setattr(CompiledJob, "play", spy)
    return counts


def test_a_stored_result_reopens_whole_and_with_xarray_alone(tmp_path):
    result = jc.run(MODEL, seeds=2048, out=tmp_path, **OPTIONS)
    xr.testing.assert_identical(jc.load(tmp_path), result)
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "result.nc"), result)
    again = jc.LinearRegression(**json.loads(result.attrs["parameters"]))
    xr.testing.assert_identical(jc.run(again, seeds=2048, **OPTIONS), result)


def test_more_seeds_and_more_grid_values_compute_only_what_is_new(tmp_path, computed):
    jc.run(MODEL, seeds=2048, out=tmp_path, **OPTIONS)
    computed.clear()
    larger = {"seeds": 5000, "grid": {"samples": [30, 20]}, **OPTIONS}
    extended = jc.run(MODEL, out=tmp_path, **larger)
    assert sum(computed) == 2 * 5000 - 2048
    xr.testing.assert_allclose(extended, jc.run(MODEL, **larger), rtol=1e-9)
    computed.clear()
    xr.testing.assert_allclose(jc.run(MODEL, out=tmp_path, **larger), extended, rtol=1e-12)
    assert computed == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": MODEL.replace(dim=4)}, "its dim is 3, not 4"),
        ({"model": jc.Categorical()}, "its model is LinearRegression, not Categorical"),
        ({"grid": {"samples": [30, 40]}}, "its samples is 20, not 30, 40"),
        ({"rounds": 5}, "its rounds is 4, not 5"),
        ({"dtype": "float64"}, "its dtype is float32, not float64"),
        ({"seeds": 2000}, "holds seeds 2000:2048, which this run would drop"),
    ],
)
def test_a_different_run_is_refused_by_name_and_nothing_is_lost(tmp_path, change, message):
    request = {"model": MODEL, "seeds": 2048, "out": tmp_path, **OPTIONS}
    first = jc.run(**request)
    with pytest.raises(ValueError, match=message):
        jc.run(**request | change)
    xr.testing.assert_identical(jc.load(tmp_path), first)


def test_overwriting_must_be_asked_for_and_a_second_writer_is_refused(tmp_path):
    jc.run(MODEL, seeds=2048, out=tmp_path, **OPTIONS)
    jc.run(MODEL.replace(samples=9), seeds=2048, out=tmp_path, overwrite=True, **OPTIONS)
    assert '"samples": 9' in jc.load(tmp_path).attrs["parameters"]
    with store.Folder.claim(tmp_path):
        assert "another run is writing" in cli("run", "--out", tmp_path).stderr


def test_a_full_disk_loses_no_checkpoint(tmp_path, monkeypatch, computed):
    request = {"seeds": 8192, "chunk": 1024, "out": tmp_path, **OPTIONS}
    writes, fsync = [], os.fsync

    def fill_up(file):
        writes.append(fsync(file))
        if len(writes) > 3:
            raise OSError(errno.ENOSPC, "No space left on device")

    save = store.Folder.checkpoint
    with monkeypatch.context() as patch:
        patch.setattr(
            store.Folder, "checkpoint", lambda folder, what, now=True: save(folder, what, True)
        )
        patch.setattr(os, "fsync", fill_up)
        with pytest.raises(OSError, match=r"No space left.*checkpoint"):
            jc.run(MODEL, **request)
    assert store._read(tmp_path / store.CHECKPOINT).attrs["seeds"] == "0:3072"
    with pytest.raises(ValueError, match="unfinished"):
        jc.load(tmp_path)
    xr.testing.assert_allclose(jc.run(MODEL, **request), jc.run(MODEL, **request | {"out": None}))


def test_damaged_files_are_never_trusted(tmp_path):
    result = jc.run(MODEL, seeds=2048, out=tmp_path, **OPTIONS)
    with store.Folder.claim(tmp_path) as folder:
        folder.checkpoint(lambda: result, now=True)
    for name in store.CHECKPOINT, store.RESULT:
        data = bytearray((tmp_path / name).read_bytes())
        data[data.index(result["test_error"].values[0, 0, 0].tobytes()) + 5] ^= 1
        (tmp_path / name).write_bytes(data)
    with pytest.raises(ValueError, match="do not match its checksum"):
        jc.load(tmp_path)
    (tmp_path / store.RESULT).unlink()
    with pytest.warns(UserWarning, match="damaged.*done again"):
        xr.testing.assert_identical(jc.run(MODEL, seeds=2048, out=tmp_path, **OPTIONS), result)


def test_a_run_survives_sigint_sigterm_and_sigkill(tmp_path):
    seeds, checkpoint = 1_000_000 * cores(), tmp_path / store.CHECKPOINT
    words = [
        "run",
        "--rounds",
        "600",
        "--seeds",
        str(seeds),
        "--out",
        str(tmp_path),
        "--device=cpu",
    ]
    for number, status in (signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9):
        before = checkpoint.exists() and checkpoint.stat().st_mtime_ns
        process = subprocess.Popen([*COMMAND, *words], stderr=subprocess.PIPE, text=True)
        while before == (checkpoint.exists() and checkpoint.stat().st_mtime_ns):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(number)
        assert "Traceback" not in process.communicate(timeout=60)[1]
        assert process.returncode == status
    assert cli(*words).returncode == 0
    whole = jc.run(jc.LinearRegression(), rounds=600, seeds=seeds, device="cpu")
    xr.testing.assert_allclose(jc.load(tmp_path), whole, rtol=1e-9, atol=0)


def test_sixty_four_shards_merge_in_any_order():
    edges = np.linspace(0, 64 * 1100 + 17, 65).astype(int)
    shards = [jc.run(MODEL, seeds=range(*edges[i : i + 2]), **OPTIONS) for i in range(64)]
    random.Random(0).shuffle(shards)
    merged, whole = jc.merge(shards), jc.run(MODEL, seeds=edges[-1], **OPTIONS)
    xr.testing.assert_allclose(merged, whole, rtol=1e-6)
    assert merged.attrs == whole.attrs


def test_merging_reports_gaps_and_refuses_overlaps_and_strangers(tmp_path):
    def shard(start, model=MODEL, out=None):
        return jc.run(model, seeds=range(start, start + 2000), out=out, **OPTIONS)

    with pytest.raises(ValueError, match="seeds 1000:2000 are in another result too"):
        jc.merge([shard(0), shard(1000)])
    with pytest.raises(ValueError, match="its samples is 21, not 20"):
        jc.merge([shard(0), shard(2000, MODEL.replace(samples=21))])
    shard(0, out=tmp_path / "a"), shard(5000, out=tmp_path / "b")
    done = cli("merge", tmp_path / "b", tmp_path / "a", "--out", tmp_path / "both")
    assert "lacks seeds 2000:5000" in done.stderr
    assert jc.load(tmp_path / "both").attrs["seeds"] == "0:2000,5000:7000"
    with pytest.raises(ValueError, match="holds a run"):
        jc.merge([shard(0)], out=tmp_path / "both")


@pytest.mark.parametrize("name", [store.RESULT, store.CHECKPOINT])
def test_format_1_still_opens_and_resumes(tmp_path, name, computed):
    (tmp_path / name).write_bytes((FIXTURE / name).read_bytes())
    request = {"seeds": 60, "grid": {"noise_var": [1, 2]}, **OPTIONS}
    resumed = jc.run(MODEL, out=tmp_path, **request)
    assert sum(computed) == 2 * (60 - 40)
    fresh = jc.run(MODEL, **request)
    np.testing.assert_allclose(resumed["test_error"], fresh["test_error"], rtol=1e-4, atol=1e-7)


def test_a_newer_format_and_a_foreign_file_are_refused(tmp_path):
    jc.load(FIXTURE).assign_attrs(format_version=2).to_netcdf(tmp_path / "new.nc")
    with pytest.raises(ValueError, match=r"format version 2.*upgrade"):
        jc.load(tmp_path / "new.nc")
    xr.Dataset().to_netcdf(tmp_path / "other.nc")
    with pytest.raises(ValueError, match="not a jaxcollapse result"):
        jc.load(tmp_path / "other.nc")
