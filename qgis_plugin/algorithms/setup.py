"""landtrace:setup."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from qgis.core import (
    Qgis,
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingOutputString,
    QgsProcessingParameterEnum,
    QgsProcessingParameterFile,
)

from .. import settings
from ..api import QgsProcessingException
from ..client import close_workers
from ..shared import FOLDER, tr
from .base import Algorithm, Parameters, Relay

DIRECTORY = Qgis.ProcessingFileParameterBehavior.Folder


class Setup(Algorithm):
    PAGE = "install"
    ELSEWHERE: ClassVar[Mapping[str, str]] = {
        "--device": 'a Map dialog\'s "Device"',
        "--precision": 'a Map dialog\'s "Precision"',
    }

    def name(self) -> str:
        return "setup"

    def displayName(self) -> str:
        return tr("Install or check the engine")

    def tags(self) -> list[str]:
        return tr("install,setup,repair,gpu,cuda,doctor").split(",")

    def shortHelpString(self) -> str:
        return tr(
            "Run this once before mapping, and again after upgrading the plugin.\n\nIt installs the"
            " engine in a folder of its own and changes nothing in QGIS. It downloads about 0.6 GB,"
            " or up to 4 GB with support for an NVIDIA GPU. After that, Landtrace works offline."
            "\n\nThe check mode installs nothing. It reports versions, the device, and why a GPU is"
            " not in use, and runs a short self-test."
        )

    def initAlgorithm(self, config: Any = None) -> None:
        self.add(
            QgsProcessingParameterEnum(
                "MODE",
                tr("What to do"),
                ["install", "repair", "check"],
                defaultValue="install",
                usesStaticStrings=True,
            ),
            tr(
                "install adds what is missing or outdated; repair starts afresh; check"
                " only reports."
            ),
        )
        self.add(
            QgsProcessingParameterEnum(
                "TORCH",
                tr("Build of torch"),
                ["auto", "cpu", "pypi"],
                defaultValue="auto",
                usesStaticStrings=True,
            ),
            tr(
                "auto suits this computer's GPU; cpu is the smallest; pypi uses only the"
                " Python Package Index."
            ),
            advanced=True,
        )
        for name, label, help in (
            (
                "FOLDER",
                tr("Install into"),
                tr("An empty folder. By default, one among your application data."),
            ),
            (
                "WHEELS",
                tr("Offline bundle, or folder of wheels"),
                tr("Install from these files, without the internet."),
            ),
        ):
            self.add(
                QgsProcessingParameterFile(name, label, DIRECTORY, optional=True),
                help,
                advanced=True,
            )
        self.add(
            QgsProcessingParameterFile(
                "PYTHON",
                tr("Use this Python instead"),
                optional=True,
                fileFilter="Python (python*)",
            ),
            tr("A Python that already has Landtrace. Nothing is installed into it."),
            advanced=True,
        )
        self.addOutput(QgsProcessingOutputString("ENGINE", tr("The engine's Python")))
        self.addOutput(QgsProcessingOutputString("DEVICE", tr("Where networks run")))

    def process(
        self, parameters: Parameters, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> dict[str, Any]:
        mode, torch, folder, wheels, adopted = (
            self.parameterAsString(parameters, name, context)
            for name in ("MODE", "TORCH", "FOLDER", "WHEELS", "PYTHON")
        )
        python = Path(adopted).absolute() if adopted else None
        close_workers()
        if mode != "check" and python is None:
            python, report = self._install(folder, wheels, torch, mode == "repair", feedback)
        else:
            report = self._check(python, mode != "check", feedback)
        if mode != "check" and python:
            settings.remember_installed(python)
            if settings.engine_python() != python:
                feedback.pushWarning(
                    tr(
                        "Jobs will still use {0}, which LANDTRACE_PYTHON or the provider's"
                        " setting names."
                    ).format(settings.engine_python())
                )
        return {"ENGINE": str(python or settings.engine_python()), "DEVICE": report["device"]}

    def _check(
        self, python: Path | None, fetch: bool, feedback: QgsProcessingFeedback
    ) -> dict[str, Any]:
        return self.run_engine("doctor", {"fetch": fetch, "offline_ok": True}, feedback, python)

    def _install(
        self, folder: str, wheels: str, torch: str, afresh: bool, feedback: QgsProcessingFeedback
    ) -> tuple[Path, dict[str, Any]]:
        """The new engine's Python, and its report on itself."""
        from ..installer.errors import InstallError
        from ..installer.install import Installer, default_folder, folder_of
        from ..installer.log import SetupLog

        target = (
            Path(folder)
            if folder
            else folder_of(Path(settings.installed_python())) or default_folder()
        )
        environment = settings.engine_environment()
        log = SetupLog(Relay(feedback), environment)
        installer = Installer(
            target.absolute(), environment, log, torch, Path(wheels) if wheels else None
        )
        try:
            with log:
                python = installer.install(FOLDER, ["onnx"], afresh=afresh)
                log.step("Testing the engine")
                return python, self._check(python, True, feedback)
        except InstallError as error:
            raise QgsProcessingException(str(error)) from None
