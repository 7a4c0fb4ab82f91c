import json
import signal

import numpy as np
import psutil
import pytest
import rasterio
import shapely
from affine import Affine
from PIL import Image

import landtrace
from landtrace.options import SegmentOptions
from landtrace.synthetic import TRANSFORM, write_town
from tests.scenes import (
    blobs,
    colour_model,
    features,
    iou,
    landtrace_cli,
    on_map,
    painted,
    read,
    wait_until,
    write,
    write_polygons,
)

TRUTH = blobs((300, 400))


@pytest.fixture
def image(tmp_path):
    return write(tmp_path / "Žluťá 地図" / "a b.tif", painted(TRUTH))


def test_every_option_is_a_parameter_with_help(qgis):
    described = qgis.python("""
        provider = QgsApplication.processingRegistry().providerById("landtrace")
        return {
            a.name(): [
                a.shortHelpString(),
                not a.icon().isNull(),
                {p.name(): p.help() for p in a.parameterDefinitions()},
            ]
            for a in provider.algorithms()
        }
    """)
    assert set(described) == {
        "mfpinet",
        "msnet",
        "dino",
        "onnx",
        "vectorise",
        "train",
        "assess",
        "compare",
        "apply",
        "demo",
        "setup",
    }
    assert all(text and icon and all(helps.values()) for text, icon, helps in described.values())
    expected = {
        "INPUT",
        "MODEL",
        "TRAINED",
        "SPLIT_BY",
        "EXTENT",
        "MASK",
        "OUTPUT",
        "BUILDINGS",
        "WATER",
        "OTHER",
        "POLYGONS",
        "PROBABILITIES",
    }
    assert set(described["msnet"][2]) == expected | {
        name.upper() for name, _, _ in SegmentOptions.described()
    }


@pytest.mark.parametrize("model", ["msnet", "mfpinet"])
def test_qgis_process_gives_the_same_pixels_as_the_command_line(model, qgis, town, tmp_path):
    outputs = {
        "OUTPUT": tmp_path / "q.tif",
        "BUILDINGS": tmp_path / "b.gpkg",
        "WATER": tmp_path / "w.shp",
    }
    assert qgis.run(model, INPUT=town[0], **outputs) == {
        name: str(path) for name, path in outputs.items()
    }
    landtrace.segment(town[0], tmp_path / "c.tif", vectors=tmp_path / "c.gpkg", model=model)
    assert np.array_equal(read(tmp_path / "q.tif"), read(tmp_path / "c.tif"))
    assert list(features(tmp_path / "b.gpkg", "building")[0]) == list(
        features(tmp_path / "c.gpkg", "building")[0]
    )
    assert set(features(tmp_path / "w.shp")[1]["class"]) == {"water"}


@pytest.mark.slow
@pytest.mark.parametrize("model", ["msnet", "mfpinet"])
def test_real_imagery_through_qgis_process(model, qgis, data, tmp_path):
    (tmp_path / "a.tif").write_bytes((data / "test/images/pardubice_r1c3.tif").read_bytes())
    both = tmp_path / "v.gpkg"
    qgis.run(model, INPUT=tmp_path / "a.tif", OUTPUT=tmp_path / "q.tif", BUILDINGS=both, WATER=both)
    landtrace_cli("segment", tmp_path / "a.tif", "-o", tmp_path / "c.tif", "--model", model)
    found, truth = read(tmp_path / "q.tif"), read(data / "test/masks/pardubice_r1c3.tif")
    assert np.array_equal(found, read(tmp_path / "c.tif"))
    assert iou(found, truth, 1) >= 0.55 and iou(found, truth, 2) >= 0.60
    assert all(shapely.is_valid(features(both, layer)[0]).all() for layer in ("building", "water"))


def test_extent_mask_and_options_reach_the_engine(qgis, image, paint, tmp_path):
    mask = write_polygons(
        tmp_path / "mask.gpkg",
        [on_map(shapely.box(50, 40, 300, 200) - shapely.box(90, 90, 120, 110))],
    )
    results = qgis.run(
        "onnx",
        **{
            "INPUT": image,
            "MODEL": paint,
            "MASK": mask,
            "EXTENT": "500000,500100,5539000,5540000 [EPSG:32633]",
        },
        **{"BANDS": "3,2,1", "SHAPE": "pixel", "MIN_AREA": 0, "TTA": "true", "BLOCK_SIZE": 64},
        **{
            "OUTPUT": tmp_path / "m.tif",
            "POLYGONS": tmp_path / "v.gpkg",
            "PROBABILITIES": tmp_path / "p.tif",
        },
    )
    expected = np.array([0, 2, 1], np.uint8)[TRUTH]
    expected[90:110, 90:120] = 255
    assert np.array_equal(read(results["OUTPUT"]), expected[40:200, 50:200])
    assert read(results["PROBABILITIES"], None).shape == (3, 160, 150)
    polygons, columns = features(results["POLYGONS"], "polygons")
    assert (
        shapely.area(polygons[columns["class"] == "water"]).sum() * 4
        == (expected[40:200, 50:200] == 2).sum()
    )


def test_refusals_name_parameters_not_flags(qgis, image, tmp_path):
    bare = write(tmp_path / "bare.tif", painted(TRUTH), crs=None)
    said = qgis.refusal("msnet", INPUT=bare, OUTPUT=tmp_path / "m.tif")
    assert "(PIXEL_SIZE)" in said and "(CRS)" in said and "--" not in said.split("has no CRS")[1]
    dry = colour_model(
        tmp_path / "dry.onnx", class_names={0: "background", 1: "building", 2: "road"}
    )
    assert "no class water" in qgis.refusal(
        "onnx", INPUT=image, MODEL=dry, OUTPUT=tmp_path / "m.tif", WATER=tmp_path / "w.gpkg"
    )
    assert not (tmp_path / "m.tif").exists()


def test_without_an_engine_the_algorithm_says_how_to_get_one(qgis, image, tmp_path):
    for python in ("", str(tmp_path / "gone"), "/bin/false"):
        assert "landtrace:setup" in qgis.refusal(
            "msnet", {"LANDTRACE_PYTHON": python}, INPUT=image, OUTPUT=tmp_path / "m.tif"
        )


@pytest.mark.parametrize("fault", ["Ctrl-C", "QGIS is killed", "the engine crashes"])
def test_a_broken_off_run_leaves_no_output_and_no_orphan_and_then_resumes(fault, qgis, tmp_path):
    write_town(tmp_path / "a.tif", shape=(1280, 1280))
    parameters = {
        "INPUT": tmp_path / "a.tif",
        "OUTPUT": tmp_path / "m.tif",
        "BLOCK_SIZE": 256,
        "TILE_SIZE": 256,
    }
    process = qgis.start(*qgis.arguments("msnet", **parameters))
    wait_until(lambda: list(tmp_path.glob("*-work/*/*.block")))
    (worker,) = psutil.Process(process.pid).children()
    if fault == "the engine crashes":
        worker.send_signal(signal.SIGSEGV)
    else:
        process.send_signal(signal.SIGINT if fault == "Ctrl-C" else signal.SIGKILL)
    said = "".join(process.communicate())
    wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
    assert process.returncode != 0 and not (tmp_path / "m.tif").exists()
    assert fault != "the engine crashes" or (
        "engine crashed" in said and "Segmentation fault" in said
    )
    assert "Resuming" in qgis.call(*qgis.arguments("msnet", **parameters)).stdout, said
    assert (tmp_path / "m.tif").exists()


def test_one_warm_worker_serves_runs_in_a_row_survives_a_crash_and_is_joined_by_a_second(
    qgis, image, paint, tmp_path
):
    mercator = write(
        tmp_path / "b.tif", painted(TRUTH), Affine(1, 0, 1e6, 0, -1, 8.4e6), "EPSG:3857"
    )
    pids = qgis.python(
        """
        import os
        from landtrace_qgis import client


        def given(image, name):
            return {"INPUT": image, "MODEL": model, "OUTPUT": f"{folder}/{name}.tif"}


        def run(image, name):
            processing.run("landtrace:onnx", given(image, name))
            return client._idle[0].child.process.pid


        pids = [run(first, "1"), run(second, "2")]
        os.kill(pids[0], 9)
        client._idle[0].child.process.wait()
        pids.append(run(first, "3"))

        # As the Toolbox does it: processing.run on two threads at once can crash QGIS itself.
        algorithm = QgsApplication.processingRegistry().algorithmById("landtrace:onnx")
        jobs = [
            (given(*job), QgsProcessingContext(), QgsProcessingFeedback())
            for job in ((first, "4"), (second, "5"))
        ]
        manager = QgsApplication.taskManager()
        for job in jobs:
            manager.addTask(QgsProcessingAlgRunnerTask(algorithm, *job))
        while manager.count():
            QgsApplication.processEvents()
            QgsApplication.instance().thread().msleep(10)
        return pids
        """,
        first=image,
        second=mercator,
        model=paint,
        folder=tmp_path,
    )
    assert pids[0] == pids[1] != pids[2]
    for name, epsg in {"1": 32633, "2": 3857, "3": 32633, "4": 32633, "5": 3857}.items():
        with rasterio.open(tmp_path / f"{name}.tif") as result:
            assert result.crs.to_epsg() == epsg and np.array_equal(result.read(1), TRUTH)


def test_what_is_set_on_a_layer_is_honoured(qgis, paint, tmp_path):
    pixels = painted(TRUTH)
    pixels[:, 100:110, 100:110], pixels[:, 200:205, 100:110] = 7, 9
    qgis.python(
        """
        layer = QgsRasterLayer(image, "photo")
        layer.setCrs(QgsCoordinateReferenceSystem("EPSG:32634"))
        for name, ranges in (("one", [(7, 7)]), ("range", [(5, 10)])):
            for band in (1, 2, 3):
                layer.dataProvider().setUserNoDataValue(band, [QgsRasterRange(*r) for r in ranges])
            processing.run(
                "landtrace:onnx", {"INPUT": layer, "MODEL": model, "OUTPUT": f"{folder}/{name}.tif"}
            )
        """,
        image=write(tmp_path / "a.tif", pixels, crs=None),
        model=paint,
        folder=tmp_path,
    )
    for name, hidden in {"one": 100, "range": 150}.items():
        with rasterio.open(tmp_path / f"{name}.tif") as result:
            assert (result.crs.to_epsg(), result.transform, (result.read(1) == 255).sum()) == (
                32634,
                TRANSFORM,
                hidden,
            )


def test_an_xyz_layer_is_fetched_at_the_models_pixel_size_and_missing_tiles_are_nodata(
    qgis, paint, tmp_path
):
    zoom, column, row = 17, 65536, 38064  # at 60 degrees north, where a map unit is half a metre
    side = 2 * 20037508.342789244 / 2**zoom
    for (dx, dy), value in {(0, 0): 1, (1, 0): 2, (0, 1): 0}.items():
        (tmp_path / f"{zoom}/{column + dx}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(painted(np.full((256, 256), value)).transpose(1, 2, 0)).save(
            tmp_path / f"{zoom}/{column + dx}/{row + dy}.png"
        )
    north = (2 ** (zoom - 1) - row) * side
    said = qgis.python(
        """
        layer = QgsRasterLayer(
            f"type=xyz&url={tiles}/{{z}}/{{x}}/{{y}}.png&zmin=17&zmax=17", "web", "wms"
        )
        job = {"INPUT": layer, "MODEL": model, "OUTPUT": output}
        processing.run("landtrace:onnx", job | {"EXTENT": extent})
        try:
            processing.run("landtrace:onnx", job)
        except QgsProcessingException as error:
            return str(error)
        """,
        tiles=tmp_path.as_uri(),
        model=paint,
        output=tmp_path / "m.tif",
        extent=f"0,{2 * side},{north - 2 * side},{north} [EPSG:3857]",
    )
    assert "Give an extent" in said
    with rasterio.open(tmp_path / "m.tif") as result:
        assert result.res[0] == pytest.approx(1, abs=0.02)
        assert result.bounds == pytest.approx((0, north - 2 * side, 2 * side, north), abs=1)
        assert result.read(1, out_shape=(2, 2)).tolist() == [[1, 2], [0, 255]]


def test_layers_that_only_qgis_can_read(qgis, paint, tmp_path):
    red = colour_model(
        tmp_path / "red.onnx",
        weights=[[8]],
        tail="Sigmoid",
        standardization_mean=[0.5],
        class_names={0: "red"},
    )
    qgis.python(
        """
        from osgeo import gdal

        gdal.Translate("/vsimem/a.tif", image)
        processing.run(
            "landtrace:onnx",
            {
                "INPUT": QgsRasterLayer("/vsimem/a.tif"),
                "MODEL": model,
                "OUTPUT": f"{folder}/memory.tif",
            },
        )
        rare = f"{folder}/a.kea" if gdal.GetDriverByName("KEA") else f"{folder}/a.img"
        gdal.Translate(rare, image)  # rasterio's wheels cannot read KEA
        processing.run(
            "landtrace:onnx", {"INPUT": rare, "MODEL": model, "OUTPUT": f"{folder}/rare.tif"}
        )
        photo = QgsRasterLayer(image, "photo")
        QgsProject.instance().addMapLayer(photo)
        calculated = processing.run(
            "native:virtualrastercalc",
            {"LAYERS": [photo], "EXPRESSION": '"photo@1"'},
            context=(context := QgsProcessingContext()),
        )["OUTPUT"]
        processing.run(
            "landtrace:onnx",
            {"INPUT": calculated, "MODEL": red, "OUTPUT": f"{folder}/virtual.tif"},
            context=context,
        )
        """,
        image=write(tmp_path / "plain.tif", painted(TRUTH)),
        model=paint,
        red=red,
        folder=tmp_path,
    )
    assert np.array_equal(read(tmp_path / "memory.tif"), TRUTH)
    assert np.array_equal(read(tmp_path / "rare.tif"), TRUTH)
    assert np.array_equal(read(tmp_path / "virtual.tif"), TRUTH == 1)


def test_results_load_styled_also_from_a_saved_model(qgis, image, paint, tmp_path):
    legends = qgis.python(
        """
        model, child = (
            QgsProcessingModelAlgorithm("mapping"),
            QgsProcessingModelChildAlgorithm("landtrace:onnx"),
        )
        child.setChildId("map")
        for name, value in {"INPUT": image, "MODEL": paint}.items():
            child.addParameterSources(
                name, [QgsProcessingModelChildParameterSource.fromStaticValue(value)]
            )
        outputs = {
            name: QgsProcessingModelOutput(name) for name in ("OUTPUT", "BUILDINGS", "POLYGONS")
        }
        for name, output in outputs.items():
            output.setChildOutputName(name)
        child.setModelOutputs(outputs)
        model.addChildAlgorithm(child)
        model.updateDestinationParameters()
        model.toFile(f"{folder}/m.model3")
        saved = QgsProcessingModelAlgorithm()
        saved.fromFile(f"{folder}/m.model3")
        context, feedback = QgsProcessingContext(), QgsProcessingFeedback()
        job = {
            p.name(): QgsProcessingOutputLayerDefinition(
                f"{folder}/m.tif" if p.type() == "rasterDestination" else f"{folder}/v.gpkg",
                QgsProject.instance(),
            )
            for p in saved.destinationParameterDefinitions()
        }
        assert saved.run(job, context, feedback)[1], feedback.textLog()
        legends = []
        for source, details in context.layersToLoadOnCompletion().items():
            layer = QgsProcessingUtils.mapLayerFromString(source, context)
            details.postProcessor().postProcessLayer(layer, context, feedback)
            if isinstance(layer, QgsRasterLayer):
                legends.append([label for label, _ in layer.renderer().legendSymbologyItems()])
            else:
                legends.append(
                    [
                        f"{item.label()} {item.symbol().color().name()}"
                        for item in layer.renderer().legendSymbolItems()
                    ]
                )
        raster, vector = (
            QgsRasterLayer(f"{folder}/m.tif"),
            QgsVectorLayer(f"{folder}/v.gpkg|layername=building"),
        )
        plain, stored = (
            raster.renderer().legendSymbologyItems(),
            vector.renderer().symbol().color().name(),
        )
        return [sorted(legends), [label for label, _ in plain], stored]
        """,
        image=image,
        paint=paint,
        folder=tmp_path,
    )
    names = ["background", "building", "water"]
    assert legends == [
        [[" #e4572e"], names, ["building #e4572e", "water #1f78d1"]],
        names,
        "#e4572e",
    ]


def test_vectorise_assess_and_compare(qgis, tmp_path):
    classes = write(tmp_path / "classes.tif", TRUTH)
    traced = qgis.run(
        "vectorise",
        INPUT=classes,
        CLASSES="1=building,2=water",
        SHAPE="pixel",
        OUTPUT=tmp_path / "v.gpkg",
    )["OUTPUT"]
    scores = qgis.run(
        "assess",
        PREDICTION=traced,
        REFERENCE=classes,
        CLASSES="1=building,2=water",
        OUTPUT=tmp_path / "r.html",
    )
    assert json.loads(scores["SCORES"])["classes"]["water"]["iou"] == scores["MIOU"] == 1
    polygons, columns = features(traced, "polygons")
    houses = list(polygons[columns["class"] == "building"])
    register = write_polygons(
        tmp_path / "register.gpkg", [*houses[1:], on_map(shapely.box(900, 0, 920, 20))]
    )
    counts = qgis.run("compare", FOUND=traced, REGISTER=register, OUTPUT=tmp_path / "c.gpkg")
    assert (counts["NEW"], counts["MISSING"], counts["UNCHANGED"]) == (1, 0, len(houses) - 1)


def test_training_and_scoring_see_memory_layers_filters_and_selections(qgis, image, tmp_path):
    landtrace.vectorise(
        write(tmp_path / "t.tif", TRUTH),
        tmp_path / "v.fgb",
        classes="1=building,2=water",
        shape="pixel",
    )
    scores = qgis.python(
        """
        stored = QgsVectorLayer(f"{folder}/v.fgb", "labels")
        memory = stored.materialize(QgsFeatureRequest())
        QgsProject.instance().addMapLayer(memory)
        memory.selectByExpression("class = 'water'")
        stored.setSubsetString("class = 'building'")
        context = QgsProcessingContext()
        context.setProject(QgsProject.instance())
        job = {
            "INPUT": image,
            "BUILDINGS": stored,
            "WATER": QgsProcessingFeatureSourceDefinition(memory.id(), True),
        }
        job |= {
            "ARCH": "msnet",
            "STEPS": 150,
            "SET": "model.settings.width=0.125;sampling.crop_size=64",
        }
        trained = processing.run(
            "landtrace:train", job | {"OUTPUT": f"{folder}/m.safetensors"}, context=context
        )
        mapped = processing.run(
            "landtrace:msnet",
            {"INPUT": image, "MODEL": trained["OUTPUT"], "OUTPUT": "TEMPORARY_OUTPUT"},
        )
        job = {"PREDICTION": mapped["OUTPUT"], "REFERENCE": memory}
        return [
            json.loads(processing.run("landtrace:assess", job | more, context=context)["SCORES"])[
                "classes"
            ]
            for more in ({}, {"SELECTED": True})
        ]
        """,
        image=image,
        folder=tmp_path,
    )
    assert scores[0]["building"]["iou"] > 0.8 and scores[0]["water"]["iou"] > 0.8
    assert list(scores[1]) == ["background", "water"]


def test_cancelling_training_keeps_the_best_model_so_far(qgis, image, tmp_path):
    parameters = {
        "INPUT": image,
        "LABEL_RASTER": write(tmp_path / "t.tif", TRUTH),
        "FROM": "msnet",
        "OUTPUT": tmp_path / "m.safetensors",
    }
    process = qgis.start(
        *qgis.arguments(
            "train", STEPS=5000, SET="sampling.crop_size=64;validation.times=1000", **parameters
        )
    )
    wait_until(
        lambda: process.poll() is not None or list(tmp_path.glob("*-work/*/best.safetensors"))
    )
    process.send_signal(signal.SIGINT)
    assert "best model so far" in "".join(process.communicate())
    assert landtrace.info(tmp_path / "m.safetensors").scores["miou"] > 0
