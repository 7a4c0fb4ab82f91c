"""Stopped jobs, in real processes."""

import os
import shutil
import signal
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

OPTIONS = ["--block-size", "256", "--tile-size", "256"]


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """A town, and the outputs of an undisturbed run."""
    folder = tmp_path_factory.mktemp("scene")
    write_town(folder / "town.tif", shape=(1536, 1536))
    landtrace.segment(
        folder / "town.tif",
        folder / "map.tif",
        vectors=folder / "map.gpkg",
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
        [*COMMAND, *arguments(scene, folder), *more], stderr=subprocess.PIPE, text=True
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


@pytest.mark.parametrize(
    "how", ["SIGINT", "SIGKILL", pytest.param("SIGTERM", marks=pytest.mark.slow)]
)
def test_a_stopped_job_spares_the_earlier_output_and_goes_on_when_run_again(how, scene, tmp_path):
    (tmp_path / "map.tif").write_bytes(b"earlier")
    process = started(scene, tmp_path)
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(getattr(signal, how))
    said = process.communicate()[1]
    assert process.returncode == (-9 if how == "SIGKILL" else 130) and "Traceback" not in said
    assert not [child for child in children if child.is_running()]
    assert (tmp_path / "map.tif").read_bytes() == b"earlier" and not (
        tmp_path / "map.gpkg"
    ).exists()
    assert "Resuming: " in landtrace_cli(*arguments(scene, tmp_path)).stderr
    assert_same_outputs(tmp_path, scene)


def test_a_second_run_on_one_output_is_refused_and_the_first_is_unharmed(scene, tmp_path):
    first = started(scene, tmp_path, blocks=1)
    first.send_signal(signal.SIGSTOP)
    with pytest.raises(landtrace.InputError, match="Another run is writing"):
        landtrace.segment(scene / "town.tif", tmp_path / "map.tif")
    first.send_signal(signal.SIGCONT)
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


@pytest.mark.parametrize(
    "limit", [3_000, 40_000, 400_000], ids=["in blocks", "in the raster", "in the polygons"]
)
def test_running_out_of_room_fails_cleanly(limit, paint, tmp_path):
    """A limit on file size makes writes fail as a full disk does."""
    resource = pytest.importorskip("resource")
    image = write(tmp_path / "in" / "a.tif", painted(blobs((2000, 2000), size=4)))
    (tmp_path / "map.tif").write_bytes(b"earlier")
    vectors = ["--vectors", tmp_path / "map.gpkg", "--shape", "pixel"] * (limit > 100_000)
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
            *vectors,
        ),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    assert run.returncode == 1 and "Traceback" not in run.stderr, run.stderr
    assert (tmp_path / "map.tif").read_bytes() == b"earlier" and not (
        tmp_path / "map.gpkg"
    ).exists()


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
        landtrace.segment(town[0], tmp_path / "map.tif", scheduler="nonsense://127.0.0.1:1")
    assert names_in(tmp_path) == []
