"""What only a CUDA GPU can show: graphs, compiling, and running out of memory."""

import numpy as np
import pytest
import rasterio
import torch

import landtrace
from landtrace.runtime import loading
from landtrace.runtime.fusion.cuda_graph import CudaGraph
from landtrace.synthetic import write_town

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
GPU = torch.device("cuda", 0)


@pytest.fixture(scope="module")
def city(tmp_path_factory):
    folder = tmp_path_factory.mktemp("city")
    write_town(folder / "city.tif", folder / "truth.tif", (2600, 2400), seed=3)
    return folder / "city.tif"


@pytest.fixture
def mapped(city, tmp_path, monkeypatch):
    def segment(**options):
        landtrace.segment(city, tmp_path / "map.tif", device="cuda", **options)
        with rasterio.open(tmp_path / "map.tif") as result:
            return result.read(1)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("LOCALAPPDATA", str(tmp_path))
    loading.release_runtimes()
    yield segment
    loading.release_runtimes()


def test_a_replay_follows_its_inputs_and_their_shapes_without_calling_again():
    calls = []
    replay = CudaGraph(lambda x: calls.append(len(x)) or x * 2, GPU)
    for length, value in [(3, 1.0), (3, 2.0), (3, 5.0), (4, 7.0), (4, 8.0)]:
        assert replay(torch.full((length,), value, device=GPU)).tolist() == [2 * value] * length
    assert calls == [3, 3, 4, 4]


def test_the_map_depends_neither_on_the_block_size_nor_on_earlier_jobs(mapped, caplog):
    first = mapped()
    mapped(tile_size=256, tta=True)
    assert np.mean(mapped(block_size=700) == first) >= 0.9999
    assert len(np.unique(first)) == 3
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


def test_a_gpu_that_runs_out_of_memory_goes_on_with_smaller_batches(mapped, caplog):
    wanted = mapped()
    loading.release_runtimes()
    allowed = torch.cuda.memory_reserved() + 700e6
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        with caplog.at_level("INFO"):
            assert np.mean(mapped(tile_size=512) == wanted) > 0.998
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "ran out of memory" in caplog.text


def test_the_default_is_not_to_compile_and_a_failed_compile_falls_back(mapped, monkeypatch, caplog):
    def broken(*arguments, **options):
        raise RuntimeError("no C compiler")

    pytest.importorskip("triton")
    monkeypatch.setattr(torch, "compile", broken)
    wanted = mapped()
    assert "no C compiler" not in caplog.text
    assert np.array_equal(mapped(compile="always"), wanted)
    assert "no C compiler" in caplog.text


@pytest.mark.slow
def test_a_compiled_network_gives_the_same_map(mapped, tmp_path, caplog):
    pytest.importorskip("triton")
    assert np.mean(mapped(compile="always") == mapped(precision="fp32")) > 0.998
    assert "uncompiled" not in caplog.text
    assert list((tmp_path / "landtrace" / "compiled").iterdir())
