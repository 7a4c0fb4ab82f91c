import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from landtrace.synthetic import write_town
from tests import scenes

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run the slow tests too")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        config.hook.pytest_deselected(items=[item for item in items if "slow" in item.keywords])
        items[:] = [item for item in items if "slow" not in item.keywords]


@pytest.fixture(scope="session")
def data():
    """The folder of real imagery, which is not part of the repository."""
    if not os.environ.get("LANDTRACE_DATA"):
        pytest.skip("needs real imagery: set LANDTRACE_DATA to its folder")
    return Path(os.environ["LANDTRACE_DATA"]).resolve()


@pytest.fixture(scope="session")
def town(tmp_path_factory):
    """A synthetic town's image and truth, with houses, sheds and the river."""
    folder = tmp_path_factory.mktemp("town")
    write_town(folder / "town.tif", folder / "truth.tif", (768, 640), seed=3)
    return folder / "town.tif", folder / "truth.tif"


@pytest.fixture(scope="session")
def paint(tmp_path_factory):
    """A model with a known right answer: red is building, blue is water, green is background."""
    return scenes.colour_model(tmp_path_factory.mktemp("paint") / "paint.onnx")
