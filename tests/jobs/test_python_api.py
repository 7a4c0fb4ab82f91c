"""The verbs as a notebook's user meets them."""

import doctest
import inspect
from pathlib import Path

import numpy as np
import pytest
import shapely
from rasterio.coords import BoundingBox

import landtrace
from tests.jobs.village import HOUSES, POND, VILLAGE, plot
from tests.scenes import read, write, write_polygons

VERBS = ["apply", "assess", "compare", "demo", "export", "info", "segment", "vectorise"]
WEST = plot(0, 0, 100, 256)


def test_dir_shows_the_verbs_and_no_plumbing():
    public = {name for name in dir(landtrace) if not name.startswith("_")}
    assert public == {*landtrace.__all__, "train"} >= set(VERBS)


@pytest.mark.parametrize("name", VERBS)
def test_every_parameter_is_typed_and_documented(name):
    verb = getattr(landtrace, name)
    for parameter in inspect.signature(verb).parameters.values():
        assert parameter.kind != parameter.VAR_KEYWORD and parameter.annotation != parameter.empty
        assert f"\n    {parameter.name}: " in verb.__doc__
    assert all(f"\n{part}:\n" in verb.__doc__ for part in ("Args", "Returns", "Raises", "Example"))


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    """One folder for all examples, so that each also runs on top of the others' outputs."""
    return tmp_path_factory.mktemp("notebook")


@pytest.mark.parametrize(
    "name", [n if n == "info" else pytest.param(n, marks=pytest.mark.slow) for n in VERBS]
)
def test_each_docstrings_example_runs(name, notebook, monkeypatch):
    monkeypatch.chdir(notebook)
    example = doctest.DocTestParser().get_doctest(getattr(landtrace, name).__doc__, {}, name, "", 0)
    result = doctest.DocTestRunner(verbose=False).run(example)
    assert result.attempted > 1 and not result.failed


@pytest.mark.slow
def test_an_export_replaces_its_own_file_and_another_only_with_overwrite(here):
    Path("m.onnx").write_text("another model")
    with pytest.raises(landtrace.InputError, match="--overwrite"):
        landtrace.export("msnet", "m.onnx")
    landtrace.export("msnet", "m.onnx", overwrite=True)
    assert landtrace.info(landtrace.export("msnet", "m.onnx").output).classes[1].name == "building"


@pytest.mark.parametrize(
    "aoi",
    [WEST, WEST.bounds, BoundingBox(*WEST.bounds), np.array(WEST.bounds), [WEST, WEST.buffer(9)]],
    ids=["geometry", "tuple", "BoundingBox", "array", "list"],
)
def test_an_area_may_be_bounds_or_a_geometry(aoi, mapped):
    mapped(aoi=aoi)
    assert np.array_equal(read("map.tif"), VILLAGE[:, :100])
    truth = write("true.tif", VILLAGE)
    assert np.sum(landtrace.assess(truth, truth, aoi=aoi).confusion) == 256 * 100
    houses = write_polygons("building.gpkg", HOUSES)
    assert landtrace.compare(houses, houses, "c.gpkg", aoi=aoi).counts["unchanged"] == 2
    scores = landtrace.assess(houses, houses, aoi=aoi).classes["building"]
    assert scores["objects"]["reference"] == 2


def test_labels_may_be_a_mapping_from_class_to_file(mapped):
    mapped()
    halves = [write_polygons("a.shp", HOUSES[:1]), write_polygons("b.fgb", HOUSES[1:])]
    labels = {"Buildings": halves, "water": Path(write_polygons("c.gpkg", [POND]))}
    result = landtrace.assess("map.tif", labels, report="r.html")
    assert result.miou == 1 and len(result.classes) == 3


def test_inputs_may_come_from_glob(here, paint, mapped):
    mapped()
    assert landtrace.segment(here.glob("photo.*"), "m.tif", model=paint).pixels["water"] == 3500


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: run(aoi=5), "aoi is 5"),
        (lambda run: run(aoi=(1, 2, 3)), "expected bounds"),
        (lambda run: run(aoi=(3, 2, 1, 4)), "expected bounds"),
        (lambda run: run(aoi={"type": "Polygon"}), "expected a vector file"),
        (lambda run: run(aoi=shapely.Point(1, 2)), "Point with no area"),
        (lambda run: run(vectors=7), "expected a path"),
        (lambda run: run(vectors=["a.gpkg"]), "expected a path"),
        (lambda run: run(progress=True), "expected a function"),
        (lambda run: run(min_aera=1), "did you mean min_area"),
        (lambda run: landtrace.segment(VILLAGE, "m.tif"), "expected a path"),
        (lambda run: landtrace.segment([], "m.tif"), "inputs is empty"),
        (lambda run: landtrace.segment("a.tif"), "output"),
        (lambda run: landtrace.assess("a.tif", VILLAGE), "a mapping"),
        (lambda run: landtrace.assess("a.tif", {1: "a.shp"}), "expected a name"),
        (lambda run: landtrace.assess("a.tif", "b.tif", split=1), "expected a text"),
        (lambda run: landtrace.compare("a.shp", "b.shp", None), "expected a path"),
        (lambda run: landtrace.info(None), "expected a path"),
    ],
)
def test_anything_else_is_an_input_error(call, message, mapped):
    with pytest.raises(landtrace.InputError, match=message):
        call(mapped)
