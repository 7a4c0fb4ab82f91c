import pytest

import landtrace
from tests.jobs.village import VILLAGE
from tests.scenes import painted, write


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def mapped(here, paint):
    """Maps the village, or other classes, perfectly: from photo.tif to map.tif and `vectors`."""

    def run(vectors="found.gpkg", classes=VILLAGE, output="map.tif", **options):
        photo = write("photo.tif", painted(classes))
        options = {"model": paint, "vectors": vectors, "shape": "pixel"} | options
        return landtrace.segment(photo, output, **options)

    return run
