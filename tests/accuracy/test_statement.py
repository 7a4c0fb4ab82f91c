"""What the accuracy report says in words."""

import datetime
import html
import re

import numpy as np
import pytest
from affine import Affine

import landtrace
from tests.scenes import painted, write

NAMES = "1=building,2=water"


def houses(*columns):
    """Houses of 20 by 20 pixels, on ground that is 400 pixels wide."""
    classes = np.zeros((128, 400), np.uint8)
    for column in columns:
        classes[40:60, column : column + 20] = 1
    return classes


def report_of(found, true, tmp_path, **options):
    landtrace.assess(found, true, report=tmp_path / "r.html", **options)
    return (tmp_path / "r.html").read_text("utf-8")


def facts_of(page):
    table = page.partition('<table class="facts">')[2].partition("</table>")[0]
    return dict(re.findall(r"<th>(.*?)</th><td>(.*?)</td>", table))


def test_the_report_opens_with_the_title_and_a_plain_summary(tmp_path):
    found = write(tmp_path / "found.tif", houses(20, 60, 100, 200, 240))
    true = write(tmp_path / "true.tif", houses(20, 60, 100, 140))
    page = report_of(found, true, tmp_path, classes="1=building", title="Lhota <north> & east")
    assert "<h1>Lhota &lt;north&gt; &amp; east</h1>" in page
    opening = html.unescape(page.partition("</h1>")[2].partition("<table")[0])
    assert "finds 75% of the reference's building area, and 60% of what it shows" in opening
    assert "it finds 3 of 4, and shows 2 more with no match" in opening
    facts = facts_of(page)
    assert facts["Model"] == facts["Imagery"] == "not recorded with the map"
    assert facts["CRS"] == "WGS 84 / UTM zone 33N (EPSG:32633)"
    assert (datetime.date.today() - datetime.date.fromisoformat(facts["Assessed on"])).days < 2


def test_rasters_and_polygons_name_their_model_and_imagery(paint, tmp_path):
    photo = write(tmp_path / "spring.tif", painted(houses(20, 60)))
    true = write(tmp_path / "true.tif", houses(20, 60))
    landtrace.segment(photo, tmp_path / "m.tif", vectors=tmp_path / "m.gpkg", model=paint)
    landtrace.vectorise(tmp_path / "m.tif", tmp_path / "again.shp")
    for name in ("m.tif", "m.gpkg", "again.shp"):
        facts = facts_of(report_of(tmp_path / name, true, tmp_path, classes=NAMES))
        assert (facts["Model"], facts["Imagery"]) == ("paint.onnx", "spring.tif"), name


@pytest.mark.parametrize(
    ("crs", "transform", "label", "percent"),
    [
        ("EPSG:32633", Affine(0.5, 0, 500_000, 0, -0.5, 5_540_000), "50 m", 25),
        # At 60° north, Web Mercator's metres are half a metre long.
        ("EPSG:3857", Affine(20, 0, 0, 0, -20, 8_401_018), "1 km", 25),
        (None, Affine.identity(), "100 pixels", 25),
    ],
)
def test_the_scale_bar_has_its_length_on_the_ground(crs, transform, label, percent, tmp_path):
    both = write(tmp_path / "map.tif", houses(20), transform, crs)
    page = report_of(both, both, tmp_path, classes="1=building")
    width, text = re.search(r'class="scale" style="width: ([\d.]+)%">(.*?)<', page).groups()
    assert (text, float(width)) == (label, pytest.approx(percent, abs=0.2))
