"""The colour that a band's description names, such as `Blue-475`, `B08 (NIR)` or `668 nm`."""

import re

SPECTRUM = {
    "swir": (r"swir|short ?wave", 1000, 3000),
    "thermal": (r"thermal|lwir|tirs?", 3000, 15000),
    "red edge": (r"red ?edge|re", 695, 760),
    "nir": (r"nir|near ?ir|(near ?)?infra ?red|ir|^n$", 760, 1000),
    "coastal": (r"coastal|aerosol", 400, 448),
    "green i": (r"green i", 0, 0),
    "yellow": (r"yellow", 590, 620),
    "pan": (r"pan|panchromatic", 0, 0),
    "red": (r"red|^r$", 620, 695),
    "green": (r"green|^g$", 510, 590),
    "blue": (r"blue|^b$", 448, 510),
}
"""Each name's words and its wavelengths in nanometres. Those that hold another's come first."""


def described_colour(description: str) -> str | None:
    """A name in `SPECTRUM`. Band numbers name nothing, as they differ from camera to camera."""
    text = description.strip().lower()
    if re.fullmatch(r"[a-z]\W*\d{1,2}[a-z]?", text):  # B4 is not blue
        return None
    wavelength = re.search(r"(\d{3,5}(?:\.\d+)?) ?(nm|nanomet)", text)
    words = " ".join(re.findall("[a-z]+", text))
    if {"red", "green", "blue"} <= set(words.split()):  # the whole file's description
        return None
    for name, (pattern, _, _) in SPECTRUM.items():
        if re.search(rf"\b({pattern})\b", words):
            return name
    for name, (_, shortest, longest) in SPECTRUM.items():
        if wavelength and shortest <= float(wavelength[1]) < longest:
            return name
    return None
