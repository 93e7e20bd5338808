"""Renders a template into one self-contained page, and saves its figures as files."""

import base64
import io
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from gepoc.io.files import atomic, write_text
from gepoc.metrics.registry import METRICS
from gepoc.report import formatting, wording
from gepoc.stopping.registry import METHODS
from gepoc.store import layout

STYLE: dict[Any, Any] = {
    "font.family": "sans-serif",
    "font.sans-serif": ["Arial", "Helvetica", "Liberation Sans", "DejaVu Sans"],
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # a class name is text, whatever dollar signs it has
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "svg.fonttype": "none",
    "svg.hashsalt": "gepoc",
}


def save_figure(folder: Path, name: str, draw: Callable[[], Figure]) -> str:
    """Write the figure as PDF and SVG, and return the SVG as a data URI."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        # Only the PDF lacks such glyphs: the SVG leaves text to the viewer's fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure, svg = draw(), io.StringIO()
        figure.savefig(svg, format="svg", metadata={"Date": None})
        figure.set_layout_engine("none")  # it is laid out already
        with atomic(folder / layout.FIGURES / f"{name}.pdf") as scratch:
            figure.savefig(scratch, format="pdf", metadata={"CreationDate": None})
    write_text(folder / layout.FIGURES / f"{name}.svg", svg.getvalue())
    return data_uri("image/svg+xml", svg.getvalue().encode())


def data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def write_page(folder: Path, template: str, **values: Any) -> Path:
    write_text(folder / layout.REPORT, _environment().get_template(template).render(values))
    return folder / layout.REPORT


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gepoc.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        formatting=formatting, wording=wording, METRICS=METRICS, METHODS=METHODS
    )
    return environment
