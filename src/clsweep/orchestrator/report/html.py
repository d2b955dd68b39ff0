"""The report as one HTML page that needs no other file."""

import base64
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from jinja2 import Template

from clsweep.orchestrator.report import cells, figures
from clsweep.orchestrator.report.drawing import styled
from clsweep.orchestrator.report.table import Line, Table
from clsweep.orchestrator.sweep.config import spell

TEMPLATE = Path(__file__).with_name("page.html")
IMAGE_DPI = 130
CSS_DPI = 96
"""CSS defines an inch as this many pixels."""


class EmbeddedFigure(NamedTuple):
    section: str
    caption: str
    width: int
    """In CSS pixels."""
    png: str
    """In base64."""


def page(table: Table, per_seed: bool = False) -> str:
    """With `per_seed`, each seed's values follow the means."""
    sheets = cells.sheets(table)
    if per_seed:
        sheets += cells.sheets(table, per_seed=True)
    notes = cells.footnotes(table, marks_best=bool(sheets[0].best))
    plotted, note = figures.lines_to_plot(table)
    if note:
        notes.append(note)
    template = Template(TEMPLATE.read_text("utf-8"), autoescape=True, trim_blocks=True)
    return template.render(
        title=table.title,
        sheets=sheets,
        notes=notes,
        sections=_figures_by_section(table),
        labels=[line.row.label for line in plotted],
        settings=_settings_table(plotted),
    )


def _figures_by_section(table: Table) -> list[tuple[str, list[EmbeddedFigure]]]:
    embedded = []
    with styled():
        for drawing in figures.drawings(table):
            width = round(drawing.figure.get_figwidth() * CSS_DPI)
            png = base64.b64encode(drawing.encode("png", IMAGE_DPI)).decode()
            embedded.append(EmbeddedFigure(drawing.section, drawing.caption, width, png))
    sections = groupby(embedded, key=lambda figure: figure.section)
    return [(section, list(group)) for section, group in sections]


def _settings_table(lines: list[Line]) -> dict[str, list[str]]:
    """For each setting, its value in each line, or "" where a line has no such setting."""
    all_settings = [line.row.config.settings() for line in lines]
    keys = sorted({key for settings in all_settings for key in settings})
    return {
        key: [spell(settings[key]) if key in settings else "" for settings in all_settings]
        for key in keys
    }
