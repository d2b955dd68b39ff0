"""The report as one HTML page that needs no other file."""

import base64
from itertools import groupby
from pathlib import Path

from jinja2 import Template

from clsweep.orchestrator.report import cells, figures
from clsweep.orchestrator.report.drawing import styled
from clsweep.orchestrator.report.table import Table
from clsweep.orchestrator.sweep.config import spell

DPI, CSS_DPI = 130, 96


def page(table: Table, per_seed: bool = False) -> str:
    with styled():
        drawn = [
            (
                one.section,
                one.caption,
                round(one.figure.get_figwidth() * CSS_DPI),
                base64.b64encode(one.encode("png", DPI)).decode(),
            )
            for one in figures.drawings(table)
        ]
    sheets = cells.sheets(table) + (cells.sheets(table, per_seed) if per_seed else [])
    followed, choice = figures.followed(table)
    settings = [line.row.config.settings() for line in followed]
    template = Template(
        Path(__file__).with_name("page.html").read_text("utf-8"), autoescape=True, trim_blocks=True
    )
    return template.render(
        title=table.title,
        sheets=sheets,
        notes=[*cells.footnotes(table, marks_best=bool(sheets[0].best)), *filter(None, [choice])],
        sections=[
            (section, list(group)) for section, group in groupby(drawn, key=lambda one: one[0])
        ],
        labels=[line.row.label for line in followed],
        settings={
            key: [spell(one[key]) if key in one else "" for one in settings]
            for key in sorted({key for one in settings for key in one})
        },
    )
