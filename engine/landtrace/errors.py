"""The one family of errors. A message gives the value, what was expected and what to do."""


class LandtraceError(Exception):
    """A failure with a message fit for users. The command line exits with 1."""


class InputError(LandtraceError):
    """A file or option that cannot be used. The command line exits with 2."""


class UnknownFormatError(InputError):
    """A raster that the engine's GDAL cannot open, although QGIS's might."""


class Cancelled(KeyboardInterrupt):
    """Raised by a progress callback to stop a job."""
