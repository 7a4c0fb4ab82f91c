"""A review's work outlasts the next comparison."""

import numpy as np
import pytest
import shapely
from shapely.affinity import translate

import landtrace
from landtrace.vector.io import revise
from landtrace.vector.io.layers import VectorOutput
from tests.accuracy.test_compare import house
from tests.register.street import (
    EXTENDED,
    FOUND,
    NEW,
    by_status,
    compare,
    decide,
    edit,
    rows,
    sql,
)
from tests.scenes import write, write_polygons

FORMATS = ["changes.gpkg", "changes.fgb", "changes.shp", "changes.geojson"]


@pytest.mark.parametrize("name", FORMATS)
def test_decisions_added_fields_and_outlines_are_carried_over(name):
    compare(name)
    redrawn = shapely.affinity.scale(by_status(name)["changed"]["shape"], 0.9, 0.9)
    edit(name, "new", decision="accept")
    edit(name, "changed", shape=redrawn)
    edit(name, "unchanged", visited=7)
    for _ in range(2):
        result = compare(name, [FOUND[0], EXTENDED, translate(NEW, 1)])
        listed = by_status(name)
        assert (len(rows(name)), result.decided, result.outdated) == (4, 1, 0)
        assert (listed["new"]["decision"], listed["missing"]["decision"]) == ("accept", None)
        assert listed["changed"]["shape"].symmetric_difference(redrawn).area < 1e-3 * redrawn.area
        assert (listed["unchanged"]["visited"], listed["new"]["visited"]) == (7, None)


@pytest.mark.parametrize("name", FORMATS)
def test_untouched_rows_are_not_taken_for_edited_ones(name):
    compare(name)
    assert compare(name, FOUND[:1]).outdated == 0
    assert sorted(row["status"] for row in rows(name)) == ["missing", "missing", "unchanged"]


def test_a_decision_is_kept_but_does_not_pass_to_another_kind_of_change():
    compare()
    decide(changed="accept", new="reject")
    sql("ALTER TABLE changes ADD COLUMN note TEXT")
    sql("UPDATE changes SET note = 'ask the owner' WHERE status = 'changed'")
    assert compare(found=FOUND[:1]).outdated == 2
    listed = [(r["status"], r["decision"], r["outdated"], r["note"]) for r in rows()]
    assert ("missing", None, 0, "ask the owner") in listed
    assert set(listed[-2:]) == {
        ("changed", "accept", 1, "ask the owner"),
        ("new", "reject", 1, None),
    }
    assert compare().outdated == 0
    assert (len(rows()), by_status()["changed"]["decision"]) == (4, "accept")


def test_decisions_follow_the_buildings_when_the_register_is_renumbered():
    write_polygons("a.fgb", [house(40, 10), house(100, 10), house(10, 10)])
    write_polygons("b.shp", [house(10, 10), house(100, 10), house(130, 10), house(40, 10)])
    compare(register="a.fgb")
    decide(missing="accept")
    assert compare(register="b.shp").outdated == 0
    undecided = [r for r in rows() if r["status"] == "missing" and not r["decision"]]
    assert len(undecided) == 1 and undecided[0]["shape"].equals(house(130, 10))


@pytest.mark.parametrize("name", ["changes.gpkg", "changes.fgb"])
def test_a_decision_saved_while_the_list_is_rewritten_is_kept(name, monkeypatch):
    compare(name)
    read = revise.read_stored
    waiting = ["accept"]

    def read_then_save(*location):
        earlier = read(*location)
        if waiting:
            edit(name, "new", decision=waiting.pop())
        return earlier

    monkeypatch.setattr(revise, "read_stored", read_then_save)
    assert compare(name).decided == 1
    assert by_status(name)["new"]["decision"] == "accept"


@pytest.mark.parametrize("name", ["changes.gpkg", "changes.fgb"])
def test_no_other_job_replaces_a_list_with_carried_decisions(name, here):
    compare(name)
    edit(name, "new", decision="accept")
    compare(name)
    classes = write("classes.tif", np.ones((8, 8), np.uint8))
    output = [VectorOutput(here / name, "changes")]
    with pytest.raises(landtrace.InputError, match="edits are never replaced"):
        landtrace.vectorise(classes, output, classes="1=building", overwrite=True)


def test_another_layer_named_changes_is_still_guarded():
    write_polygons("changes.gpkg", [NEW], decision=["accept"])
    with pytest.raises(landtrace.InputError, match="Landtrace did not write"):
        compare()
