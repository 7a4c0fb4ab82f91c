import datetime
import json
import sqlite3
import struct
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyogrio
import pytest
import shapely

import landtrace
from tests.accuracy.test_compare import house
from tests.register.street import EXTENDED, NEW, REGISTER, compare, decide, edit, rows, sql
from tests.scenes import CRS, write_polygons


def apply(register="register.gpkg", output="updated.gpkg", changes="changes.gpkg"):
    counts = landtrace.apply(changes, register, output).counts
    return {action: count for action, count in counts.items() if count}


def stored(path):
    with closing(sqlite3.connect(path)) as database:
        columns = database.execute("SELECT name, type FROM pragma_table_info('houses')").fetchall()
        return columns, {row[0]: row for row in database.execute("SELECT * FROM houses")}


def test_only_the_accepted_changes_differ_from_the_register():
    bow_tie = shapely.Polygon(
        [(500_000 + x, 5_539_900 + y) for x, y in [(0, 0), (9, 9), (9, 0), (0, 9)]]
    )
    shapes = shapely.force_3d(np.array([*REGISTER.values(), None, bow_tie]), 212.5)
    table = pa.table(
        {
            "number": [5, 9, 12, 20, 31],
            "code": [2**60 + 1, None, 3, 4, 5],
            "owner": ["Žďár", "gone", None, "", "x"],
            "listed": [True, False, None, True, False],
            "built": [datetime.date(1901, 2, 3), None, None, None, None],
            "seen": pa.nulls(5, pa.timestamp("ms")),
            "outline": shapely.to_wkb(shapes, flavor="iso"),
        }
    )
    pyogrio.write_arrow(
        table,
        "register.gpkg",
        layer="houses",
        geometry_name="outline",
        geometry_type="Polygon Z",
        crs=CRS,
        layer_options={"FID": "number", "GEOMETRY_NAME": "outline"},
    )
    for number, time in ((5, "2020-01-02T03:04:05.000+02:00"), (20, "2020-01-02T03:04:05.000")):
        sql("UPDATE houses SET seen = ? WHERE number = ?", time, number, path="register.gpkg")
    original = Path("register.gpkg").read_bytes()
    compare()
    decide(new="accept", changed=" Accept")
    sql("UPDATE changes SET decision = 'accept' WHERE register_id = 9")
    sql("UPDATE changes SET owner = 'typed' WHERE status = 'new'")
    for _ in range(2):
        assert apply() == {"added": 1, "removed": 1, "reshaped": 1}
        assert pyogrio.list_layers("updated.gpkg")[0].tolist() == ["houses", "Polygon Z"]
    assert Path("register.gpkg").read_bytes() == original
    (columns, before), (new_columns, after) = stored("register.gpkg"), stored("updated.gpkg")
    assert new_columns == columns and list(after) == [5, 12, 20, 31, 32]
    assert all(after[number] == before[number] for number in (5, 20, 31))
    assert after[12][2:] == before[12][2:]
    _, extended, _, _, new = rows("updated.gpkg")
    assert extended["shape"].hausdorff_distance(EXTENDED) < 1e-3
    assert set(shapely.get_coordinates(extended["shape"], include_z=True)[:, 2]) == {212.5}
    assert new["shape"].hausdorff_distance(NEW) < 1e-3 and new["owner"] == "typed"
    log = {row["action"]: row for row in rows("updated.gpkg", "landtrace_log")}
    assert [row["feature_id"] for row in log.values()] == [9, 12, 32]
    assert json.loads(log["removed"]["old_fields"])["owner"] == "gone"


@pytest.mark.parametrize("suffix", [".shp", ".fgb", ".geojson"])
def test_a_register_and_a_list_of_any_format_keep_the_ids(suffix):
    register, changes = f"register{suffix}", f"changes{suffix}"
    compare(changes, register=register)
    edit(changes, "missing", decision="accept")
    edit(changes, "new", decision="reject")
    assert apply(register, changes=changes) == {"removed": 1}
    before = {row["id"]: (row["OGC_FID"], row["shape"]) for row in rows(register)}
    del before["gone"]
    assert {row["id"]: (row["fid"], row["shape"]) for row in rows("updated.gpkg")} == before


def test_a_register_that_changed_under_a_decision_is_reported_and_kept():
    compare()
    decide(new="accept", changed="accept", missing="accept")
    since = [house(10, 10), house(40, 10, 13), house(70, 10, 15), house(11, 50)]
    write_polygons("since.gpkg", since)
    assert apply("since.gpkg") == {"conflict": 3}
    assert [row["shape"] for row in rows("updated.gpkg")] == since


def test_applying_to_the_updated_register_changes_nothing_twice():
    compare()
    decide(new="accept", changed="accept", missing="accept")
    apply()
    assert compare(register="updated.gpkg").counts["unchanged"] == 3
    assert apply("updated.gpkg", "again.gpkg") == {"already done": 3}


def test_of_two_copies_only_the_one_decided_on_is_removed():
    write_polygons("register.gpkg", [house(40, 10)] * 2, id=["first", "second"])
    compare()
    sql("UPDATE changes SET decision = 'accept' WHERE register_id = 'second'")
    apply()
    assert [row["id"] for row in rows("updated.gpkg")] == ["first"]


def test_bad_input_is_refused():
    compare()
    write_polygons("mine.gpkg", [NEW])
    for arguments, message in (
        ({"output": "register.gpkg"}, "also an input"),
        ({"output": "updated.shp"}, "End its name in .gpkg"),
        ({"output": "mine.gpkg"}, "must be its first"),
        ({"changes": "found.gpkg"}, "not a change list"),
    ):
        with pytest.raises(landtrace.InputError, match=message):
            apply(**arguments)
    decide(new="acept")
    with pytest.raises(landtrace.InputError, match="decision 'acept'"):
        apply()
    assert not Path("updated.gpkg").exists()


@pytest.mark.parametrize("declared", [True, False])
def test_a_shapefiles_text_keeps_its_accents(declared):
    owners = [np.array(["Müller"], object)]
    options = {"geometry_type": "Polygon", "crs": CRS, "encoding": "ISO-8859-1"}
    pyogrio.raw.write("r.shp", shapely.to_wkb([house(10, 10)]), owners, ["owner"], **options)
    if not declared:
        Path("r.cpg").unlink()
    compare(register="r.shp")
    apply("r.shp")
    assert rows("updated.gpkg")[0]["owner"] == rows()[-1]["owner"] == "Müller"


def test_curves_are_kept():
    corners = shapely.get_coordinates(house(10, 10))[[0, 2, 0]].astype("<f8").tobytes()
    circle = struct.pack("<BIIBII", 1, 10, 1, 1, 8, 3) + corners
    table = pa.table({"geom": [circle, REGISTER["gone"].wkb]})
    options = {"geometry_name": "geom", "geometry_type": "Unknown", "crs": CRS}
    pyogrio.write_arrow(table, "register.gpkg", layer="houses", **options)
    compare()
    decide(missing="accept")
    assert apply() == {"removed": 1}
    assert stored("updated.gpkg")[1] == {1: stored("register.gpkg")[1][1]}


def test_another_register_is_refused():
    street = [house(20 * n, 10) for n in range(20)]
    write_polygons("register.gpkg", street)
    compare(found=street)
    with pytest.raises(landtrace.InputError, match="none of the 20 outlines"):
        apply(write_polygons("other.gpkg", [NEW]))
