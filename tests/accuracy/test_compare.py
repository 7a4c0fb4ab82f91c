import numpy as np
import pytest
import shapely
from rasterio.warp import transform_geom
from shapely import affinity

import landtrace
from landtrace.synthetic import CRS
from tests.scenes import features, painted, write, write_polygons


def house(x, y, width=12, depth=9):
    return shapely.box(500_000 + x, 5_539_800 + y, 500_000 + x + width, 5_539_800 + y + depth)


def leaning(shape):
    return affinity.translate(shape, 1.4, -1.2)


REGISTER = {
    "kept": house(10, 10),
    "shed": house(40, 10, 3.5, 3.5),
    "demolished": house(70, 10),
    "extended": house(10, 50),
    "halved": house(50, 50, 24),
    **{f"terrace {n}": house(10 + 7 * n, 90, 7) for n in range(4)},
    **{f"gap {n}": house(10 + 7 * n, 130, 7) for n in range(3)},
}
FOUND = [
    *(
        house(10, 10),
        house(40, 10, 3.5, 3.5),
        house(10, 50, 22),
        house(50, 50, 11),
        house(10, 90, 28),
    ),
    *(house(10, 130, 7), house(24, 130, 7)),
    *(house(70, 130), house(70, 160, 2, 2)),
]
EXPECTED = dict.fromkeys(REGISTER, "unchanged") | {None: "new"}
EXPECTED |= {
    "demolished": "missing",
    "gap 1": "missing",
    "extended": "changed",
    "halved": "changed",
}


def statuses(path):
    columns = features(path, "changes")[1]
    assert len(set(columns["register_id"])) == len(columns["status"])
    return dict(zip(columns["register_id"], columns["status"], strict=True))


@pytest.mark.parametrize("crs", [CRS, "EPSG:4326", "EPSG:3857"])
def test_each_kind_of_change_is_told_from_roof_lean(crs, tmp_path):
    moved = [shapely.geometry.shape(transform_geom(CRS, crs, shape)) for shape in REGISTER.values()]
    register = write_polygons(tmp_path / "register.gpkg", moved, crs, ref=list(REGISTER))
    found = write_polygons(
        tmp_path / "found.gpkg", list(map(leaning, FOUND)), confidence=np.linspace(0.1, 0.9, 9)
    )
    result = landtrace.compare(found, register, tmp_path / "c.gpkg", id_field="REF")
    assert statuses(tmp_path / "c.gpkg") == EXPECTED
    assert result.counts == {"new": 1, "missing": 2, "changed": 2, "unchanged": 8}
    columns = features(tmp_path / "c.gpkg", "changes")[1]
    kept, new = (list(columns["register_id"]).index(name) for name in ("kept", None))
    assert columns["overlap"][kept] == pytest.approx(10.6 * 7.8 / 108, abs=0.002)
    assert (columns["confidence"][kept], columns["confidence"][new]) == pytest.approx((0.1, 0.8))
    assert columns["area_m2"][new] == pytest.approx(108, rel=0.002)


@pytest.mark.parametrize("name", ["found.gpkg", "found.shp", "found.geojson"])
def test_nothing_is_missing_where_nothing_was_mapped(name, paint, tmp_path):
    """The image covers 100 m by 200 m, its northern 60 m are nodata, and it shows no building."""
    pixels = painted(np.zeros((400, 200), np.uint8))
    pixels[:, :120] = 0
    landtrace.segment(
        write(tmp_path / "a.tif", pixels, nodata=0),
        tmp_path / "m.tif",
        vectors=tmp_path / name,
        model=paint,
    )
    places = {
        "mapped": house(70, 10),
        "in nodata": house(10, 170),
        "beyond": house(300, 10),
        "on the edge": house(94, 50),
    }
    register = write_polygons(tmp_path / "register.gpkg", list(places.values()), id=list(places))
    summary = landtrace.compare(tmp_path / name, register, tmp_path / "c.gpkg").summary()
    assert "1 missing" in summary and "3 on record lie outside" in summary
    assert statuses(tmp_path / "c.gpkg") == {"mapped": "missing"}


def test_an_area_of_interest_may_be_polygons_or_a_raster(tmp_path):
    register = write_polygons(
        tmp_path / "register.gpkg", list(REGISTER.values()), id=list(REGISTER)
    )
    found = write_polygons(tmp_path / "found.gpkg", FOUND)
    valid = np.zeros((400, 200), np.uint8)
    valid[320:] = 1
    for aoi in (
        write_polygons(tmp_path / "aoi.gpkg", [house(0, 0, 100, 40)]),
        write(tmp_path / "aoi.tif", valid, nodata=0),
    ):
        landtrace.compare(found, register, tmp_path / "c.gpkg", aoi=aoi)
        assert statuses(tmp_path / "c.gpkg") == {
            "kept": "unchanged",
            "shed": "unchanged",
            "demolished": "missing",
        }


def test_the_changes_may_join_the_registers_geopackage_but_replace_no_input(tmp_path):
    register = write_polygons(tmp_path / "register.gpkg", list(REGISTER.values()), layer="cadastre")
    found = write_polygons(tmp_path / "found.fgb", FOUND)
    landtrace.compare(found, register, register)
    assert len(features(register, "cadastre")[0]) == len(REGISTER)
    with pytest.raises(landtrace.InputError, match="also an input"):
        landtrace.compare(found, f"{register}:cadastre", found)
    with pytest.raises(landtrace.InputError, match="Name one"):
        landtrace.compare(found, register, tmp_path / "c.gpkg")


@pytest.mark.parametrize("turn", range(0, 360, 40))
def test_an_extension_up_to_the_neighbours_wall_changes_only_its_own_house(turn, tmp_path):
    shapes = [house(0, 0), house(22, -5, 6, 19), house(0, 0, 21), house(22, -5, 6, 19)]
    turned = [affinity.rotate(shape, turn, house(0, 0).centroid) for shape in shapes]
    register = write_polygons(tmp_path / "r.gpkg", turned[:2], id=["extended", "neighbour"])
    landtrace.compare(
        write_polygons(tmp_path / "f.gpkg", turned[2:]), register, tmp_path / "c.gpkg"
    )
    assert statuses(tmp_path / "c.gpkg") == {"extended": "changed", "neighbour": "unchanged"}
