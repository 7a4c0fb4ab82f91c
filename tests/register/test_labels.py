"""A reviewed layer as training data, as a map to score, and as found buildings."""

import pytest
import shapely

import landtrace
from landtrace.labels.vector import VectorLabels
from landtrace.options import LabelOptions
from tests.accuracy.test_compare import house
from tests.register.street import EXTENDED, FOUND, NEW, REGISTER, compare, decide
from tests.scenes import blobs, painted, write, write_polygons


def taught(*specs):
    labels = VectorLabels(specs, LabelOptions())
    return labels.reviewed, {
        key: shapely.union_all([shape for part in parts for shape in part.geometries])
        for key, parts in labels.polygons.items()
    }


@pytest.mark.parametrize(
    ("decisions", "building", "background"),
    [
        ({"new": "accept", "missing": "accept"}, [NEW], [REGISTER["gone"]]),
        ({"new": "reject", "missing": "reject"}, [REGISTER["gone"]], [NEW]),
        ({"changed": "accept", "unchanged": "reject"}, [EXTENDED], []),
        (
            {"changed": "reject", "unchanged": "accept"},
            [REGISTER["extended"], REGISTER["kept"]],
            [house(84, 10, 8)],
        ),
    ],
)
def test_each_decision_on_a_change_says_what_stands_there(decisions, building, background):
    compare()
    decide(**decisions)
    reviewed, shapes = taught("changes.gpkg")
    assert reviewed and set(shapes) == {"building", "background"}
    for key, expected in (("building", building), ("background", background)):
        assert shapes[key].symmetric_difference(shapely.union_all(expected)).area < 0.1


def test_a_list_with_no_decisions_teaches_nothing():
    compare()
    with pytest.raises(landtrace.InputError, match="no decisions"):
        taught("changes.gpkg")


def test_decisions_cannot_start_a_new_model():
    compare()
    decide(new="accept")
    photo = write("photo.tif", painted(blobs((400, 256))))
    with pytest.raises(landtrace.InputError, match=r"changes\.gpkg holds a review's.*--from"):
        landtrace.train(photo, "m.safetensors", labels="changes.gpkg", arch="msnet", steps=1)


def test_of_reviewed_polygons_training_takes_the_decided_and_others_the_unrejected():
    write_polygons("building.gpkg", FOUND, decision=["accept", "", "reject"])
    assert taught("building.gpkg") == (True, {"building": FOUND[0], "background": NEW})
    truth = write_polygons("truth.gpkg", FOUND[:2], layer="building")
    assert landtrace.assess("building.gpkg", truth).classes["building"]["iou"] == 1
    assert landtrace.compare("building.gpkg", truth, "c.gpkg").counts["new"] == 0


def test_a_change_list_is_scored_as_the_map_that_its_decisions_leave():
    compare()
    decide(new="reject", missing="reject")
    truth = write_polygons("building.gpkg", [*FOUND[:2], REGISTER["gone"]])
    assert landtrace.assess("changes.gpkg", truth).classes["building"]["iou"] > 0.99


@pytest.mark.parametrize("prefix", ["", "building="])
def test_not_a_building_is_a_counter_example_and_a_permit_is_no_review(prefix):
    columns = {"class": ["building", "Not a building", "no_building"], "decision": ["granted"] * 3}
    write_polygons("labels.gpkg", FOUND, **columns)
    reviewed, shapes = taught(f"{prefix}labels.gpkg")
    assert not reviewed and shapes["building"] == FOUND[0]
    assert shapes["background"].equals(shapely.union_all(FOUND[1:]))
