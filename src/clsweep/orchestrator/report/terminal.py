"""A table as aligned text."""

import re
import textwrap
from collections.abc import Iterator

from rich.cells import cell_len, chop_cells

from clsweep.orchestrator.report.cells import Sheet, footnotes, printable, sheets
from clsweep.orchestrator.report.table import Table


def as_text(table: Table, per_seed: bool = False, width: int = 10_000) -> str:
    blocks = [f"{sheet.caption}\n\n{columns(sheet, width)}" for sheet in sheets(table, per_seed)]
    notes = "\n".join(
        textwrap.fill(printable(note), width, subsequent_indent="  ") for note in footnotes(table)
    )
    return "\n\n".join(filter(None, [*blocks, notes])) + "\n"


def columns(sheet: Sheet, width: int) -> str:
    """To fit `width`, headers break in two, then the figures go on in further blocks."""
    body = [list(map(printable, cells)) for cells in sheet.body]
    header = [[printable(name)] for name in sheet.header]

    def widths() -> list[int]:
        return [
            max(map(cell_len, [*top, *(cells[n] for cells in body)]))
            for n, top in enumerate(header)
        ]

    if sum(widths()) + 2 * len(header) - 2 > width:
        header = [re.split(r"(?<=_)(?=[^_]{3,}(?:_\d+)?$)", name, maxsplit=1) for [name] in header]
    sizes = widths()
    sizes[0] = min(
        sizes[0], max(16, width - sum(sizes[1 : sheet.names]) - max(sizes[1:]) - 2 * sheet.names)
    )
    blocks: list[list[int]] = []
    for n in range(sheet.names, len(sizes)):
        if not blocks or sum(sizes[k] + 2 for k in blocks[-1]) + sizes[n] > width:
            blocks.append(list(range(1 if blocks else sheet.names)))
        blocks[-1].append(n)

    def lines(cells: list[list[str]], block: list[int]) -> Iterator[str]:
        for level in range(max(len(cells[n]) for n in block)):
            parts = [(cells[n][level] if level < len(cells[n]) else "", n) for n in block]
            padded = [(text, " " * (sizes[n] - cell_len(text)), n) for text, n in parts]
            yield "  ".join(
                text + gap if n < sheet.names else gap + text for text, gap, n in padded
            ).rstrip()

    depth = max(map(len, header))
    rows = [[[""] * (depth - len(top)) + top for top in header], [["-" * size] for size in sizes]]
    for first, *rest in body:
        rows.append(
            [
                [first] if cell_len(first) <= sizes[0] else chop_cells(first, sizes[0]),
                *([cell] for cell in rest),
            ]
        )
    blocks = blocks or [list(range(len(sizes)))]
    return "\n\n".join(
        "\n".join(line for cells in rows for line in lines(cells, block)) for block in blocks
    )
