"""Takes the manual's pictures anew: `python -m tooling.pictures [FOLDER]`, in .venv on Linux.

It needs xvfb-run, xdotool and chromium. QGIS follows the walkthroughs in `pictures_desktop.py`;
this side photographs the reports, and makes all pictures small enough for the plugin's zip.
"""

import os
import sys
import tempfile
import zipfile
from pathlib import Path

from PIL import Image

from benchmarks.qgis_process import Qgis
from tooling.plugin import PLUGIN_FOLDER, write_plugin
from tooling.project import ROOT, run
from tooling.qgis import conda_qgis, installed_qgis

PICTURES = ROOT / "docs/pictures"
REPORT_WIDTH = 980
REPORT_HEIGHTS = {"accuracy-report": 1270, "training-report": 770, "changes-report": 900}
PHOTOGRAPHS = ("demo", "outlines", "review", "changes-report")
"""Only these are compressed with loss."""
SETTINGS = f"""\
[PythonPlugins]
{PLUGIN_FOLDER}=true
processing=true
[core]
NewsFeed\\httpsfeedqgisorg\\disabled=true
[app]
news-feed\\items\\httpsfeedqgisorg\\disabled=true
[plugin-manager]
automatically-check-for-updates=false
"""


def use_qgis(folder: Path) -> None:
    """Leave the walkthroughs' screenshots and reports in `folder`."""
    with zipfile.ZipFile(write_plugin(folder)) as archive:
        archive.extractall(folder / "plugins")
    named = os.environ.get("LANDTRACE_QGIS", "").split(os.pathsep)[0]
    program = Path(named or installed_qgis() or conda_qgis("3.44"))
    environment = Qgis(program, folder, folder / "plugins").env
    environment |= {"QT_QPA_PLATFORM": "xcb", "LANDTRACE_DESKTOP": str(folder)}
    del environment["QGIS_CUSTOM_CONFIG_PATH"]
    settings = folder / "profiles/default/QGIS/QGIS3.ini"
    settings.parent.mkdir(parents=True, exist_ok=True)
    settings.write_text(SETTINGS, "utf-8")
    run(
        *("xvfb-run", "-a", "-s", "-screen 0 1600x1400x24", program.with_name("qgis")),
        *("--nologo", "--noversioncheck", "--profiles-path", folder),
        *("--code", Path(__file__).with_name("pictures_desktop.py")),
        env=environment,
    )


def photograph_reports(folder: Path) -> None:
    for name, height in REPORT_HEIGHTS.items():
        run(
            *("chromium", "--headless", "--no-sandbox", "--hide-scrollbars", "--log-level=3"),
            f"--user-data-dir={folder / 'chromium'}",
            f"--window-size={REPORT_WIDTH},{height}",
            f"--screenshot={folder / name}.png",
            (folder / f"{name}.html").as_uri(),
        )


def shrink(folder: Path) -> None:
    PICTURES.mkdir(exist_ok=True)
    for path in folder.glob("*.png"):
        picture = Image.open(path).convert("RGB")
        if path.stem in PHOTOGRAPHS:
            picture.save(PICTURES / f"{path.stem}.webp", quality=72, method=6)
        else:
            picture.save(PICTURES / f"{path.stem}.webp", lossless=True, quality=100)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(sys.argv[1] if sys.argv[1:] else scratch).absolute()
        use_qgis(folder)
        photograph_reports(folder)
        shrink(folder)


if __name__ == "__main__":
    main()
