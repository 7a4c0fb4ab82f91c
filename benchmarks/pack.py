"""`bench --pack FOLDER`: all that `bench gpu` needs on a Linux computer with no network.

That computer brings only its Python, with torch and torchvision. `python3 FOLDER` runs it there.
"""

import shutil
from pathlib import Path

from benchmarks.environments import PEERS, install
from benchmarks.measure import Bench
from benchmarks.scenes import REPEATED
from landtrace.models import hub
from tooling.project import ROOT, resolve

OF_THE_GPU = ("torch", "triton", "nvidia", "cuda")
"""Packages that start so are left to the other computer."""
LAUNCHER = """\
import os, subprocess, sys
from pathlib import Path

here = Path(__file__).resolve().parent
os.environ["PYTHONPATH"] = str(here / "packages")
os.environ["HF_HUB_CACHE"] = str(here / "hub")
if (here / "data").is_dir():
    os.environ["LANDTRACE_DATA"] = str(here / "data")
options = ["--folder", here / "bench", "--save", here / "figures.txt"]
command = [sys.executable, "-m", "benchmarks", *options, *(sys.argv[1:] or ["gpu"])]
sys.exit(subprocess.call(command, cwd=here))
"""


def pack(bench: Bench, folder: Path, python: str) -> None:
    """`python` is the other computer's version, such as "3.12"."""
    target = ["--python-version", python, "--python-platform", "x86_64-manylinux_2_28"]
    pins = resolve("--no-annotate", "-c", "constraints.txt", *target).split()
    needed = [pin for pin in pins if not pin.startswith(OF_THE_GPU)]
    packages = folder / "packages"
    install(packages, ["--no-deps", *target, *needed])
    install(packages, ["--no-deps", ROOT])
    shutil.copytree(ROOT / "benchmarks", packages / "benchmarks", dirs_exist_ok=True)
    install(folder / "bench" / "geoai", ["--no-deps", *target, *PEERS["geoai"]])
    (folder / "bench" / "geoai" / "ready").touch()
    for base in hub.starter_bases():
        hub.copy_into(folder / "hub", base)
    if bench.data:
        images = folder / "data" / "train" / "images"
        images.mkdir(parents=True, exist_ok=True)
        for path in bench.real("train/images").glob(REPEATED):
            shutil.copyfile(path, images / path.name)
    (folder / "__main__.py").write_text(LAUNCHER, "utf-8")
