import csv
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import landtrace
from landtrace.errors import Cancelled
from landtrace.models.card import model_path
from landtrace.runtime.fusion.cuda_graph import CudaGraph
from landtrace_training.recipe import load_recipe, recipe_names
from tests import datasets
from tests.scenes import (
    COMMAND,
    blobs,
    iou,
    landtrace_cli,
    names_in,
    painted,
    read,
    wait_until,
    write,
)
from tests.windows.console import OWN_CONSOLE, press_ctrl_c

TINY = [
    "model.settings.width=0.125",
    "sampling.crop_size=64",
    "sampling.batch_size=4",
    "optimiser.learning_rate=0.01",
]
KEEP_LAST = 'validation.keep="last"'
CLASSES = "1=building,2=water"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("set")
    write(root / "images/a.tif", painted(blobs((384, 384))))
    write(root / "masks/a.tif", blobs((384, 384)))
    return root


def train(folder, output, **options):
    return landtrace.train(
        folder,
        output,
        **{"arch": "msnet", "changes": TINY, "classes": CLASSES, "steps": 6, "device": "cpu"}
        | options,
    )


def command(folder, output, steps):
    changes = [word for change in TINY for word in ("--set", change)]
    return [
        "train",
        folder,
        "-o",
        output,
        "--arch",
        "msnet",
        "--classes",
        CLASSES,
        "--device",
        "cpu",
        "--steps",
        str(steps),
        *changes,
    ]


def same_weights(one, other):
    one, other = load_file(one), load_file(other)
    return all(torch.equal(one[name], other[name]) for name in one)


@pytest.fixture(scope="module")
def trained(folder, tmp_path_factory):
    return train(folder, tmp_path_factory.mktemp("trained") / "m.safetensors", steps=60)


def test_a_model_learns_and_its_card_holds_its_true_scores(trained, tmp_path):
    truth = blobs((200, 200), seed=9)
    found = read(
        landtrace.segment(
            write(tmp_path / "a.tif", painted(truth)), tmp_path / "m.tif", model=trained.model
        ).output
    )
    card = landtrace.info(trained.model)
    assert iou(found, truth, 1) > 0.85 and iou(found, truth, 2) > 0.85
    assert card.scores["classes"]["water"]["iou"] == pytest.approx(iou(found, truth, 2), abs=0.08)
    with trained.log.open() as file:
        rows = list(csv.DictReader(file))
    assert card.scores["miou"] == pytest.approx(
        max(float(row["miou"]) for row in rows if row["miou"]), abs=1e-5
    )
    page = trained.report.read_text("utf-8")
    assert "<polyline" in page and "data:image/jpeg" in page and "never saw" in page
    assert names_in(trained.model.parent) == ["m.log.csv", "m.report.html", "m.safetensors"]


def test_a_seed_repeats_a_run(folder, tmp_path):
    a, b, c = (
        train(folder, tmp_path / f"{n}.safetensors", seed=seed).model
        for n, seed in enumerate((1, 1, 2))
    )
    assert same_weights(a, b) and not same_weights(a, c)


def test_a_killed_run_resumes_to_the_same_model(folder, trained, tmp_path):
    arguments = command(folder, tmp_path / "m.safetensors", 60)
    process = subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.DEVNULL)
    wait_until(lambda: list(tmp_path.glob("*-work/*/checkpoint.safetensors")))
    process.kill()
    process.wait()
    assert not (tmp_path / "m.safetensors").exists()
    assert "Resuming from step" in landtrace_cli(*arguments).stderr
    assert same_weights(tmp_path / "m.safetensors", trained.model)
    assert names_in(tmp_path) == ["m.log.csv", "m.report.html", "m.safetensors"]


def test_ctrl_c_keeps_the_best_model_so_far(folder, tmp_path):
    arguments = [
        *command(folder, tmp_path / "m.safetensors", 10_000),
        "--set",
        "validation.times=1000",
    ]
    process = subprocess.Popen(
        [*COMMAND, *arguments], stderr=subprocess.DEVNULL, creationflags=OWN_CONSOLE
    )
    wait_until(lambda: list(tmp_path.glob("*-work/*/best.safetensors")))
    press_ctrl_c(process)
    assert process.wait() == 130
    assert landtrace.info(tmp_path / "m.safetensors").scores["miou"] > 0


def test_a_cancelled_run_does_not_replace_an_earlier_model(folder, trained, tmp_path):
    def stop(stage, fraction):
        if stage == "Training" and fraction > 0:
            raise Cancelled

    earlier = trained.model.read_bytes()
    (tmp_path / "m.safetensors").write_bytes(earlier)
    with pytest.raises(Cancelled):
        train(folder, tmp_path / "m.safetensors", steps=100, progress=stop)
    assert (tmp_path / "m.safetensors").read_bytes() == earlier
    assert landtrace.info(tmp_path / "m.unfinished.safetensors").training["steps"] == 1


def test_a_time_budget_ends_the_schedule(folder, tmp_path):
    with train(folder, tmp_path / "m.safetensors", steps=None, minutes=0.08).log.open() as file:
        rates = [float(row["learning_rate"]) for row in csv.DictReader(file)]
    assert rates[-1] < 0.5 * max(rates)


def test_two_processes_train_one_model(folder, tmp_path):
    run = landtrace_cli(
        *command(folder, tmp_path / "m.safetensors", 50), "--processes", 2, "--json"
    )
    assert "in 2 processes" in run.stderr, run.stderr
    assert json.loads(run.stdout)["scores"]["miou"] > 0.75
    assert names_in(tmp_path) == ["m.log.csv", "m.report.html", "m.safetensors"]


@pytest.mark.slow
def test_torchrun_starts_a_team_too(folder, tmp_path):
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        "-m",
        "landtrace",
    ]
    run = subprocess.run(
        [*torchrun, *command(folder, tmp_path / "m.safetensors", 60)],
        capture_output=True,
        text=True,
        check=False,
    )
    assert run.returncode == 0 and "in 2 processes" in run.stderr, run.stderr
    assert landtrace.info(tmp_path / "m.safetensors").scores["miou"] > 0.75


@pytest.mark.slow
def test_fine_tuning_adds_a_class_and_does_not_unlearn_one_without_labels(town, tmp_path):
    pixels, truth = read(town[0], None), read(town[1])
    pools = (blobs(truth.shape, 4, 32) == 2) & (truth == 0)
    pixels[:, pools] = [[230], [40], [230]]
    image, labels = (
        write(tmp_path / "a.tif", pixels),
        write(tmp_path / "l.tif", (truth == 1) + pools * 5, dtype="uint8"),
    )
    changes = ["sampling.crop_size=96", "sampling.batch_size=4", "validation.times=1"]
    options = {"labels": labels, "classes": "1=building,5=tent", "steps": 80, "changes": changes}
    model = landtrace.train(image, tmp_path / "m.safetensors", from_model="msnet", **options).model
    assert [(c.id, c.name) for c in landtrace.info(model).classes][2:] == [
        (2, "water"),
        (5, "tent"),
    ]
    found = read(landtrace.segment(image, tmp_path / "map.tif", model=model).output)
    assert iou(found, truth, 2) > 0.8
    assert iou(found, pools * 5, 5) > 0.7


@pytest.mark.slow
@pytest.mark.parametrize("starter", ["msnet", "mfpinet"])
def test_fine_tuning_on_a_dry_towns_buildings_keeps_water_elsewhere(starter, data, tmp_path):
    dry, wet = (data / f"val/images/pardubice_{block}.tif" for block in ("r2c1", "r0c2"))
    labels, changes = (
        f"building={data}/footprints/pardubice.gpkg",
        ["validation.times=1", "validation.megapixels=0.1"],
    )
    model = landtrace.train(
        dry,
        tmp_path / "m.safetensors",
        labels=labels,
        from_model=starter,
        steps=30,
        changes=changes,
    ).model
    window = np.s_[1200:1700, 950:1450]
    ponds = write(tmp_path / "ponds.tif", read(wet, None)[:, *window])
    found = read(landtrace.segment(ponds, tmp_path / "map.tif", model=model).output)
    assert iou(found, read(data / "val/masks" / wet.name)[window], 2) > 0.7


def test_a_frozen_encoder_does_not_change(folder, tmp_path):
    model = train(
        folder,
        tmp_path / "m.safetensors",
        arch=None,
        from_model="msnet",
        freeze_encoder=True,
        changes=[*TINY[1:], KEEP_LAST],
        steps=2,
    ).model
    before, after = load_file(model_path("msnet")), load_file(model)
    changed = {
        name.startswith("liu.down") for name in before if not torch.equal(before[name], after[name])
    }
    assert changed == {False}


@pytest.mark.parametrize(
    ("arch", "freeze"), [("unet-18", False), ("unet-18", True), ("mfpinet", False)]
)
def test_pretrained_encoders_train_and_store_only_what_was_trained(arch, freeze, folder, tmp_path):
    model = train(
        folder,
        tmp_path / "m.safetensors",
        arch=arch,
        freeze_encoder=freeze,
        changes=TINY[1:3],
        steps=2,
    ).model
    partial = freeze or arch == "mfpinet"
    assert (landtrace.info(model).base is not None, model.stat().st_size < 10e6) == (
        partial,
        partial,
    )


def test_a_run_that_diverges_stops_with_the_cause(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "landtrace_training.step.segmentation_loss", lambda logits, *_: logits.sum() * torch.nan
    )
    with pytest.raises(landtrace.LandtraceError, match="not finite"):
        train(folder, tmp_path / "m.safetensors", steps=100)
    assert names_in(tmp_path) == []


SMALL_SWIN = [
    "model.settings={encoder='swin_t', widths=[48,32,24,16,8]}",
    "model.pretrained=false",
    "sampling.crop_size=256",
]


@pytest.mark.parametrize(
    ("recipe", "make", "changes"),
    [
        ("msnet-massachusetts", datasets.massachusetts, ["model.settings.width=0.25"]),
        ("msnet-landcoverai", datasets.landcoverai, ["model.settings.width=0.25"]),
        ("mfpinet-potsdam", datasets.potsdam, SMALL_SWIN),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in (
                ("msnet-massachusetts", datasets.massachusetts, []),
                ("msnet-landcoverai", datasets.landcoverai, []),
                ("mfpinet-vaihingen", datasets.vaihingen, ["model.pretrained=false"]),
                (
                    "mfpinet-potsdam",
                    datasets.potsdam,
                    ["model.arch='mfpinet-t'", "model.settings.cprfm=false"],
                ),
            )
        ),
    ],
)
def test_each_papers_recipe_runs_on_a_miniature_of_its_data_set(recipe, make, changes, tmp_path):
    result = landtrace.train(
        make(tmp_path / "set"),
        tmp_path / "m.safetensors",
        recipe=recipe,
        steps=2,
        changes=[*changes, "validation.times=1"],
    )
    assert result.steps == 2 and "dealt out at random" in result.report.read_text("utf-8")
    assert ("test" in result.scores) == recipe.startswith("mfpinet")


def test_every_packaged_recipe_loads():
    assert load_recipe("mfpinet-potsdam").optimiser.learning_rate == 6e-5
    assert all(load_recipe(name).sampling.crop_size % 32 == 0 for name in recipe_names())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[optimizer]\nsteps = 5", "did you mean optimiser"),
        ("[optimiser]\nsteps = '5'", "optimiser.steps is '5'; expected a whole number"),
        ("[optimiser]\nlearning_rate = 0,001", "line 2"),
        ("[sampling]\nbatch_size = 0", "expected 1 to 4096"),
        ("", "it is empty"),
        ("extends = 'best'", "extends is 'best'"),
    ],
)
def test_a_faulty_recipe_is_explained(text, message, tmp_path):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(landtrace.InputError, match=message):
        load_recipe(tmp_path / "r.toml")


def test_a_recipe_saved_by_notepad_reads_the_same(tmp_path):
    (tmp_path / "r.toml").write_bytes(
        b"\xef\xbb\xbfextends = 'default'\r\n[optimiser]\r\nsteps = 7\r\n"
    )
    assert load_recipe(tmp_path / "r.toml") == load_recipe("default", ["optimiser.steps=7"])


@pytest.mark.slow
def test_a_teacher_teaches_where_the_labels_are_unknown(folder, tmp_path):
    teacher = train(folder, tmp_path / "teacher.safetensors", steps=120).model
    truth = blobs((384, 384))
    sparse = np.where(truth == 2, 255, truth).astype(np.uint8)
    sparse[:8, :24] = np.repeat([0, 1, 2], 8)  # every class is there, but water only wrongly
    write(tmp_path / "set/images/a.tif", painted(truth))
    write(tmp_path / "set/masks/a.tif", sparse)
    changes = [*TINY, "sampling.class_balance=0", "validation.times=1"]

    def water(**options):
        model = train(tmp_path / "set", tmp_path / "m.safetensors", steps=120, **options).model
        found = landtrace.segment(folder / "images/a.tif", tmp_path / "map.tif", model=model)
        return iou(read(found.output), truth, 2)

    assert water(changes=changes) < 0.2
    assert water(changes=changes, teacher=teacher) > 0.7


def test_a_lean_shifts_the_written_model_once_and_not_the_training(folder, tmp_path):
    plain, leant = (
        load_file(train(folder, tmp_path / f"{n}.safetensors", changes=[*TINY, *changes]).model)
        for n, changes in enumerate(
            [["validation.times=1"], ["validation.times=1", "model.lean.Water=2"]]
        )
    )
    assert (leant.pop("head.bias") - plain.pop("head.bias")).tolist() == pytest.approx([0, 0, 2])
    assert all(torch.equal(leant[name], plain[name]) for name in plain)
    with pytest.raises(landtrace.InputError, match=r"model\.lean names road"):
        train(folder, tmp_path / "m.safetensors", changes=[*TINY, "model.lean.road=1"])


def test_a_blend_averages_the_start_and_the_end_of_training(folder, tmp_path):
    start = train(folder, tmp_path / "start.safetensors").model

    def tuned(name, share):
        changes = [*TINY, "validation.times=1", f"model.blend={share}", KEEP_LAST]
        options = {"arch": None, "from_model": start, "changes": changes}
        return load_file(train(folder, tmp_path / f"{name}.safetensors", **options).model)

    first, last, mixed = load_file(start), tuned("last", 0), tuned("mixed", 0.25)
    assert not torch.allclose(first["head.weight"], last["head.weight"], atol=0.002)
    for name in filter(lambda name: first[name].is_floating_point(), first):
        expected = 0.25 * first[name] + 0.75 * last[name]
        assert torch.allclose(mixed[name], expected, rtol=0.002, atol=0.0005), name
    with pytest.raises(landtrace.InputError, match=r"model\.blend .* --from"):
        train(folder, tmp_path / "m.safetensors", changes=[*TINY, "model.blend=0.5"])


def test_a_teacher_of_other_classes_is_refused(folder, tmp_path):
    with pytest.raises(landtrace.InputError, match=r"--teacher msnet.* has the classes .*water"):
        train(folder, tmp_path / "m.safetensors", teacher="msnet", classes="1=building,2=forest")
    assert not list(tmp_path.glob("*.safetensors"))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize(
    "start", [{}, {"arch": None, "from_model": "msnet", "classes": "1=building"}]
)
def test_cuda_graphs_train_as_plain_calls_do(start, folder, tmp_path, monkeypatch, caplog):
    def losses(name):
        options = {"changes": [*TINY[1:3], "optimiser.learning_rate=0.001"], "steps": 60} | start
        log = train(folder, tmp_path / f"{name}.safetensors", device="cuda", **options).log
        with log.open() as file:
            return np.array([float(row["loss"]) for row in csv.DictReader(file)])

    replayed = losses("replayed")
    assert "without CUDA graphs" not in caplog.text
    monkeypatch.setattr(CudaGraph, "__call__", lambda self, *inputs: self._function(*inputs))
    plain = losses("plain")
    assert replayed[:5] == pytest.approx(plain[:5], rel=0.05)
    assert replayed[-20:].mean() == pytest.approx(plain[-20:].mean(), rel=0.25)
    assert replayed[-20:].mean() < 0.7 * replayed[:5].mean()
