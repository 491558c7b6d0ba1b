"""Run the manual's code, and write what it prints and draws into the pages.

    python -m tests.manual [PAGE ...]

A page's `python` blocks run in turn, in an empty folder. What a block prints goes into a `text`
block after it. Its figures go to the files that the image lines after that name, in order.
"""

import contextlib
import io
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.collections import Collection, PathCollection
from matplotlib.figure import Figure
from PIL import Image, PngImagePlugin

import xfda
from tests.real_data import DATA

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(
    r"^```python\n(?P<code>.*?)^```\n"
    r"(?P<shown>(\n```text\n(?P<printed>.*?)^```\n)?)"
    r"(?P<images>(\n!\[[^\n]*\n)*)",
    re.MULTILINE | re.DOTALL,
)
NUMBER = re.compile(r"([-+]?\d+(?:,\d{3})*(?:\.\d*)?(?:e[-+]?\d+)?)")
TOLERANCE = 0.02
"""Far more than BLAS libraries differ by, and less than a reader would notice."""
NEGLIGIBLE = 1e-6
"""Rounding errors and the tiniest p-values agree in no digit."""
PAGES = [
    page
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("docs/gallery/*.md")]
    if BLOCK.search(page.read_text("utf-8"))
]


@dataclass(frozen=True)
class Result:
    block: re.Match
    printed: str
    figures: dict[Path, Figure]


class MissingData(Exception):
    """A block reads a data set that is not in XFDA_DATA."""


def run(page: Path) -> Iterator[Result]:
    namespace = {}
    plt.switch_backend("agg")
    for block in BLOCK.finditer(page.read_text("utf-8")):
        for name in re.findall(r"\$XFDA_DATA/([\w./]+)", block["code"]):
            if not (DATA / name).exists():
                raise MissingData(f"{page.name} needs {name} in XFDA_DATA")
        # The padding gives a traceback the page's line numbers.
        code = "\n" * block.string.count("\n", 0, block.start("code")) + block["code"]
        plt.close("all")
        with (
            mock.patch.dict(os.environ, XFDA_DATA=str(DATA)),
            xfda.set_options(progress=False),
            contextlib.redirect_stdout(io.StringIO()) as printed,
        ):
            exec(compile(code, page, "exec"), namespace)
        files = [page.parent / name for name in re.findall(r"\]\((.*)\)", block["images"])]
        figures = [plt.figure(number) for number in plt.get_fignums()]
        if len(figures) != len(files):
            raise ValueError(
                f"In {page.name}, this draws {len(figures)} figures, and {len(files)} image lines "
                f"follow it:\n{block['code']}"
            )
        text = "".join(f"{line.rstrip()}\n" for line in printed.getvalue().rstrip().splitlines())
        yield Result(block, text, dict(zip(files, figures, strict=True)))


def contents(figure: Figure) -> str:
    """Each panel's labels and the size of what it plots. Unlike pixels, these need no drawing."""
    panels = []
    for ax in figure.axes:
        if ax.get_label() != "<colorbar>":
            arrays = [column for line in ax.lines for column in line.get_xydata().T]
            arrays += map(_values, ax.collections)
            sizes = [np.abs(np.ma.masked_invalid(each).compressed()) for each in arrays]
            numbers = " ".join(f"{each.mean():.3g}" for each in sizes if each.size)
            panels.append(f"{ax.get_title()} | {ax.get_xlabel()} | {ax.get_ylabel()} | {numbers}")
    return "\n".join(panels)


def _values(collection: Collection) -> np.ndarray:
    """What a map or coloured points show, the places of plain points, or the heights of a band."""
    if collection.get_array() is not None:
        return collection.get_array()
    if isinstance(collection, PathCollection):
        return collection.get_offsets()
    return np.concatenate([[], *(path.vertices[:, 1] for path in collection.get_paths())])


def saved_contents(file: Path) -> str:
    with Image.open(file) as image:
        return image.info.get("Description", "")


def save(figure: Figure, file: Path) -> None:
    description = PngImagePlugin.PngInfo()
    description.add_text("Description", contents(figure), zip=True)
    drawn = io.BytesIO()
    figure.savefig(drawn, format="png", dpi=100, bbox_inches="tight")
    # A palette makes the file a third as large.
    image = Image.open(drawn).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
    image.save(file, pnginfo=description, optimize=True)


def agree(shown: str, found: str) -> bool:
    """Whether the words are the same, and each number is near or off by one in its last digit."""
    first, second = NUMBER.split(shown), NUMBER.split(found)
    words = [["".join(word.split()) for word in parts[::2]] for parts in (first, second)]
    return words[0] == words[1] and all(map(_near, first[1::2], second[1::2]))


def _near(shown: str, found: str) -> bool:
    a, b = (float(number.replace(",", "")) for number in (shown, found))
    step = min(_last_digit(shown), _last_digit(found))
    return abs(a - b) <= max(TOLERANCE * abs(a), 1.5 * step, NEGLIGIBLE)


def _last_digit(number: str) -> float:
    digits, _, exponent = number.partition("e")
    return 10.0 ** (int(exponent or 0) - len(digits.partition(".")[2]))


def rewrite(page: Path) -> None:
    text = page.read_text("utf-8")
    printed = []
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for result in run(page):
            printed.append((result.block.span("shown"), result.printed))
            for file, figure in result.figures.items():
                save(figure, file)
    for (start, end), lines in reversed(printed):
        text = text[:start] + (f"\n```text\n{lines}```\n" if lines else "") + text[end:]
    page.write_text(text, "utf-8", newline="\n")


if __name__ == "__main__":
    for page in [Path(name).resolve() for name in sys.argv[1:]] or sorted(PAGES):
        try:
            rewrite(page)
            print("Wrote", page.name)
        except MissingData as missing:
            print("Skipped:", missing)
