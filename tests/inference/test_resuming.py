"""Stopped jobs, in real processes."""

import os
import shutil
import subprocess
from unittest import mock

import dask
import numpy as np
import psutil
import pytest
import shapely
import torch
from distributed import LocalCluster

import landtrace
from landtrace.errors import Cancelled
from landtrace.synthetic import write_town
from tests.scenes import (
    COMMAND,
    blobs,
    features,
    landtrace_cli,
    names_in,
    painted,
    read,
    wait_until,
    write,
)
from tests.windows.console import OWN_CONSOLE, press_ctrl_c

OPTIONS = ["--model", "msnet", "--block-size", "256", "--tile-size", "256", "--overwrite"]


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """A town, and the outputs of an undisturbed run."""
    folder = tmp_path_factory.mktemp("scene")
    write_town(folder / "town.tif", shape=(1536, 1536))
    landtrace.segment(
        folder / "town.tif",
        folder / "map.tif",
        vectors=folder / "map.gpkg",
        model="msnet",
        block_size=256,
        tile_size=256,
    )
    return folder


def arguments(scene, folder):
    return [
        "segment",
        scene / "town.tif",
        "-o",
        folder / "map.tif",
        "--vectors",
        folder / "map.gpkg",
        *OPTIONS,
    ]


def started(scene, folder, *more, blocks=3):
    process = subprocess.Popen(
        [*COMMAND, *arguments(scene, folder), *more],
        stderr=subprocess.PIPE,
        text=True,
        creationflags=OWN_CONSOLE,
    )
    wait_until(
        lambda: process.poll() is not None or len(list(folder.glob("*-work/*/*.block"))) >= blocks
    )
    assert process.poll() is None, process.stderr.read()
    return process


def assert_same_outputs(folder, scene):
    assert np.array_equal(read(folder / "map.tif"), read(scene / "map.tif"))
    for layer in ("building", "water"):
        assert list(features(folder / "map.gpkg", layer)[0]) == list(
            features(scene / "map.gpkg", layer)[0]
        )
    assert names_in(folder) == ["map.gpkg", "map.tif", "map.tif.aux.xml"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stop", "code"),
    [
        (press_ctrl_c, 130),
        (subprocess.Popen.kill, 1 if psutil.WINDOWS else -9),
        (subprocess.Popen.terminate, 1 if psutil.WINDOWS else 130),
    ],
)
def test_a_stopped_job_spares_the_earlier_output_and_goes_on_when_run_again(
    stop, code, scene, tmp_path
):
    (tmp_path / "map.tif").write_bytes(b"earlier")
    process = started(scene, tmp_path)
    children = psutil.Process(process.pid).children(recursive=True)
    stop(process)
    said = process.communicate()[1]
    assert process.returncode == code and "Traceback" not in said
    assert not [child for child in children if child.is_running()]
    assert (tmp_path / "map.tif").read_bytes() == b"earlier" and not (
        tmp_path / "map.gpkg"
    ).exists()
    assert "Resuming: " in landtrace_cli(*arguments(scene, tmp_path)).stderr
    assert_same_outputs(tmp_path, scene)


@pytest.mark.slow
def test_a_second_run_on_one_output_is_refused_and_the_first_is_unharmed(scene, tmp_path):
    first = started(scene, tmp_path, blocks=1)
    launcher = psutil.Process(first.pid)
    processes = [launcher, *launcher.children(recursive=True)]
    for process in processes:
        process.suspend()
    with pytest.raises(landtrace.InputError, match="Another run is writing"):
        landtrace.segment(scene / "town.tif", tmp_path / "map.tif", model="msnet")
    for process in processes:
        process.resume()
    first.communicate()
    assert_same_outputs(tmp_path, scene)


@pytest.mark.parametrize("change", [None, "input", "option"])
def test_only_an_unchanged_job_is_resumed(change, paint, tmp_path, caplog):
    def stop(stage, fraction):
        if fraction > 0.5:
            raise Cancelled

    truth = blobs((600, 600))
    image, options = write(tmp_path / "a.tif", painted(truth)), {"model": paint, "block_size": 100}
    with pytest.raises(Cancelled):
        landtrace.segment(image, tmp_path / "map.tif", progress=stop, **options)
    if change:
        truth = np.array([0, 2, 1], np.uint8)[truth]
        options |= {"bands": "3,2,1"} if change == "option" else {}
        image = write(image, painted(truth)) if change == "input" else image
    with caplog.at_level("INFO", "landtrace"):
        landtrace.segment(image, tmp_path / "map.tif", **options)
    assert ("Resuming" in caplog.text) == (change is None)
    assert np.array_equal(read(tmp_path / "map.tif"), truth)


class Stopped:
    """A job of the colour model that was cancelled half-way."""

    def __init__(self, folder, paint):
        self.folder = folder
        self.truth = blobs((400, 400))
        self.image = write(folder / "a.tif", painted(self.truth))
        self.options = {"model": paint, "block_size": 100, "vectors": folder / "v.gpkg"}
        self.stop()

    def run(self, **changes):
        return landtrace.segment(self.image, self.folder / "map.tif", **self.options | changes)

    def stop(self, **changes):
        def progress(stage, fraction):
            if fraction > 0.5:
                raise Cancelled

        with pytest.raises(Cancelled):
            self.run(progress=progress, **changes)

    def blocks(self):
        return set(self.folder.glob("*-work/*/*.block"))


@pytest.fixture
def stopped(paint, tmp_path):
    return Stopped(tmp_path, paint)


def test_other_commands_leave_a_stopped_jobs_blocks_until_one_succeeds(stopped, tmp_path, caplog):
    kept = stopped.blocks()
    with pytest.raises(landtrace.InputError, match="cannot be written"):
        stopped.run(vectors=tmp_path / "v.gpk", min_area=9)
    stopped.stop(block_size=200)
    assert kept and kept < stopped.blocks()
    with caplog.at_level("INFO", "landtrace"):
        stopped.run(overwrite=True)
    assert f"Resuming: {len(kept)} of" in caplog.text
    assert names_in(tmp_path) == ["a.tif", "map.tif", "map.tif.aux.xml", "v.gpkg"]


def test_damaged_blocks_are_computed_again(stopped, tmp_path):
    empty, cut, flipped = sorted(stopped.blocks())[:3]
    empty.write_bytes(b"")
    cut.write_bytes(cut.read_bytes()[:-9])
    content = flipped.read_bytes()
    flipped.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    stopped.run()
    assert np.array_equal(read(tmp_path / "map.tif"), stopped.truth)


def test_an_input_overwritten_with_its_size_and_date_kept_is_mapped_afresh(stopped, tmp_path):
    before, truth = stopped.image.stat(), blobs((400, 400), seed=4)
    shutil.copyfile(write(tmp_path / "new.tif", painted(truth)), stopped.image)
    os.utime(stopped.image, ns=(before.st_atime_ns, before.st_mtime_ns))
    stopped.run()
    assert np.array_equal(read(tmp_path / "map.tif"), truth)


def test_an_input_overwritten_during_the_job_is_refused(stopped, tmp_path):
    other = write(tmp_path / "new.tif", painted(blobs((400, 400), seed=4))).read_bytes()

    def overwrite(stage, fraction):
        with stopped.image.open("r+b") as file:
            file.write(other)

    with pytest.raises(landtrace.InputError, match="changed while it was being mapped"):
        stopped.run(progress=overwrite)
    assert not (tmp_path / "map.tif").exists()


def test_a_job_refused_at_its_end_keeps_all_of_its_blocks(paint, tmp_path, caplog):
    image = write(tmp_path / "a.tif", painted(blobs((200, 200))))
    options = {"model": paint, "block_size": 100}
    with pytest.raises(landtrace.InputError, match="did not write"):
        landtrace.segment(
            image,
            tmp_path / "map.tif",
            vectors=tmp_path / "v.fgb",
            progress=lambda *_: (tmp_path / "v.fgb").write_text("saved meanwhile"),
            **options,
        )
    assert (tmp_path / "v.fgb").read_text() == "saved meanwhile"
    with caplog.at_level("INFO", "landtrace"):
        landtrace.segment(image, tmp_path / "map.tif", vectors=tmp_path / "w.fgb", **options)
    assert "Resuming: 4 of 4" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(
    "limit", [3_000, 40_000, 400_000], ids=["in blocks", "in the raster", "in the polygons"]
)
def test_running_out_of_room_fails_cleanly(limit, paint, tmp_path):
    """A limit on file size makes writes fail as a full disk does."""
    resource = pytest.importorskip("resource")
    image = write(tmp_path / "in" / "a.tif", painted(blobs((2000, 2000), size=4)))
    (tmp_path / "map.tif").write_bytes(b"earlier")
    vectors = ["--vectors", tmp_path / "map.gpkg", "--shape", "pixel"] if limit > 100_000 else []
    run = landtrace_cli(
        *(
            "segment",
            image,
            "-o",
            tmp_path / "map.tif",
            "--model",
            paint,
            "--block-size",
            400,
            "--overwrite",
            *vectors,
        ),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    assert run.returncode == 1 and "Traceback" not in run.stderr, run.stderr
    assert (tmp_path / "map.tif").read_bytes() == b"earlier" and not (
        tmp_path / "map.gpkg"
    ).exists()


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".tif", ".fgb", ".shp", ".geojson", ".gpkg"])
def test_on_a_disk_of_any_size_an_output_is_whole_or_absent(suffix, paint, tmp_path):
    truth, disk = blobs((600, 600), size=30), tmp_path / "disk"
    image, classes = write(tmp_path / "a.tif", painted(truth)), write(tmp_path / "c.tif", truth % 2)
    count, output, outcomes = (
        landtrace.vectorise(classes, tmp_path / "v.fgb").layers[0].features,
        disk / f"a{suffix}",
        set(),
    )
    disk.mkdir()
    for kilobytes in range(8, 240, 4):
        mount = ["mount", "-t", "tmpfs", "-o", f"size={kilobytes}k", "tmpfs", disk]
        if not shutil.which("mount") or subprocess.run(mount, check=False).returncode:
            pytest.skip("needs the right to mount a small disk")
        try:
            if suffix == ".tif":
                assert np.array_equal(
                    read(landtrace.segment(image, output, model=paint).output), truth
                )
            else:
                layer = landtrace.vectorise(classes, output).layers[0].layer
                assert (
                    shapely.is_valid(
                        features(output, layer if suffix == ".gpkg" else None)[0]
                    ).sum()
                    == count
                )
            outcomes.add("whole")
            break
        except (landtrace.LandtraceError, OSError):
            outcomes.add("absent")
            assert not output.exists()
        finally:
            subprocess.run(["umount", "-l", disk], check=True)
    assert outcomes == {"whole", "absent"}


@pytest.mark.slow
@mock.patch.dict(os.environ)  # Dask changes it for its workers
def test_a_cluster_that_loses_a_worker_gives_the_local_result(scene, tmp_path):
    # The same number of threads gives the same rounding, so the maps can be compared exactly.
    threads = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS"], str(torch.get_num_threads()))
    dask.config.set(
        {"distributed.nanny.pre-spawn-environ": threads | {"OMP_WAIT_POLICY": "PASSIVE"}}
    )

    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        silence_logs=50,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        **local,
    ) as cluster:
        process = started(scene, tmp_path, "--scheduler", cluster.scheduler_address, blocks=6)
        psutil.Process(cluster.workers[0].pid).kill()
        said = process.communicate()[1]
    assert process.returncode == 0, said
    assert_same_outputs(tmp_path, scene)


def test_an_address_with_no_scheduler_is_refused(town, tmp_path):
    with pytest.raises(landtrace.InputError, match="no Dask scheduler answers"):
        landtrace.segment(
            town[0], tmp_path / "map.tif", model="msnet", scheduler="nonsense://127.0.0.1:1"
        )
    assert names_in(tmp_path) == []
