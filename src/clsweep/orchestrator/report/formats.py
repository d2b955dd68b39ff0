"""A table as text. What users named stays text in every format."""

import csv as csv_module
import io
import json as json_module
import re
import textwrap
import unicodedata
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from rich.cells import cell_len, chop_cells

from clsweep.orchestrator.report import catalogue
from clsweep.orchestrator.report.layout import Sheet, footnotes, sheets
from clsweep.orchestrator.report.table import Table

COLUMNS = ("config", "metric", "n", "n_expected", "mean", "std", "ci_low", "ci_high", "notes")
DIFFERENCE_COLUMNS = (
    "baseline",
    "diff_n",
    "diff_mean",
    "diff_ci_low",
    "diff_ci_high",
    "p",
    "p_holm",
)
SEED_COLUMNS = ("config", "seed", "metric", "value")
LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "[": "{[}",  # After a line break it would open an option.
    "*": "{*}",
    "±": r"$\pm$",
}


def records(table: Table, per_seed: bool = False) -> Iterator[dict[str, Any]]:
    """One for each configuration and metric, or for each seed of those, at full precision."""
    for line in table.lines:
        row = line.row
        notes = "; ".join(
            [
                f"{row.config.eval['split']} split",
                *line.notes,
                *table.warnings()[-1:] * table.is_ranked,
            ]
        )
        for metric, cell in line.cells.items():
            if per_seed:
                for seed, value in row.values(metric).items():
                    yield dict(zip(SEED_COLUMNS, (row.label, seed, metric, value), strict=True))
            elif cell.n or not row.finished:
                values = (
                    row.label,
                    metric,
                    cell.n,
                    len(row.seeds),
                    cell.mean,
                    cell.std,
                    cell.ci_low,
                    cell.ci_high,
                    notes,
                )
                record = dict(zip(COLUMNS, values, strict=True))
                if one := line.differences.get(metric):
                    d = one.summary
                    extra = (table.baseline, d.n, d.mean, d.ci_low, d.ci_high, one.p, one.p_holm)
                    record |= dict(zip(DIFFERENCE_COLUMNS, extra, strict=True))
                yield record


def csv(table: Table, per_seed: bool = False) -> str:
    def as_text(value: Any) -> Any:
        # A spreadsheet would run a cell that begins like a formula.
        return (
            f"'{value}"
            if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value)
            else value
        )

    columns = (
        SEED_COLUMNS if per_seed else (*COLUMNS, *(DIFFERENCE_COLUMNS if table.baseline else ()))
    )
    output = io.StringIO()
    writer = csv_module.DictWriter(output, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(
        {key: as_text(value) for key, value in record.items()}
        for record in records(table, per_seed)
    )
    return output.getvalue()


def json(table: Table, per_seed: bool = False) -> str:
    configs = []
    for line in table.lines:
        row, metrics = line.row, {}
        for name, cell in line.cells.items():
            if cell.n:
                direction = {1: "higher", -1: "lower", 0: None}[catalogue.better(name)]
                metrics[name] = asdict(cell) | {"better": direction}
                metrics[name] |= {"per_seed": row.values(name)} if per_seed else {}
                metrics[name] |= (
                    {"published": row.config.published[name]}
                    if name in row.config.published
                    else {}
                )
                if one := line.differences.get(name):
                    metrics[name]["difference"] = asdict(one.summary) | {
                        "p": one.p,
                        "p_holm": one.p_holm,
                    }
        configs.append(
            {
                "config": row.label,
                "split": row.config.eval["split"],
                "told": row.config.told,
                "settings": row.config.settings(),
                "seeds": {seed: outcome.state for seed, outcome in row.seeds.items()},
                "metrics": metrics,
                "notes": line.notes,
            }
        )
    report = {
        "title": table.title,
        "baseline": table.baseline,
        "notes": table.warnings(),
        "configs": configs,
    }
    return json_module.dumps(report, indent=1) + "\n"


def printable(text: str) -> str:
    """On one line, and with no control character for a terminal to obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", " ", text)


def terminal(table: Table, per_seed: bool = False, width: int = 10_000) -> str:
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


def markdown(table: Table, per_seed: bool = False) -> str:
    def text(cell: str) -> str:
        return re.sub(
            r"[\\`*\[\]<>|~&$#!@:]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(cell).strip()
        )

    blocks = []
    for sheet in sheets(table, per_seed):
        rule = ["---" if n < sheet.names else "---:" for n in range(len(sheet.header))]
        rows = [
            list(map(text, sheet.header)),
            rule,
            *(list(map(text, cells)) for cells in sheet.body),
        ]
        blocks += [text(sheet.caption), "\n".join(f"| {' | '.join(cells)} |" for cells in rows)]
    return "\n\n".join([*blocks, *map(text, footnotes(table))]) + "\n"


def latex(table: Table, per_seed: bool = False) -> str:
    """Needs the booktabs package."""
    all_sheets, output = sheets(table, per_seed), []
    notes = footnotes(table, marks_best=bool(all_sheets[0].best))
    for sheet in all_sheets:
        rows = [
            " & ".join(
                rf"\textbf{{\boldmath {_latex(cell)}}}" if (r, c) in sheet.best else _latex(cell)
                for c, cell in enumerate(cells)
            )
            + r" \\"
            for r, cells in enumerate([sheet.header, *sheet.body], start=-1)
        ]
        caption = " ".join([sheet.caption, *["The best is in bold."] * bool(sheet.best), *notes])
        output += [
            r"\begin{table}",
            r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{_latex(caption)}}}",
            rf"\begin{{tabular}}{{{'l' * sheet.names}{'r' * (len(sheet.header) - sheet.names)}}}",
            *(r"\toprule", rows[0], r"\midrule", *rows[1:], r"\bottomrule"),
            r"\end{tabular}",
            r"\end{table}",
        ]
        notes = []
    return "\n".join(output) + "\n"


def _latex(text: str) -> str:
    def escape(character: str) -> str:
        if character in LATEX or character.isascii():
            return LATEX.get(character, character)
        name = unicodedata.name(character, "").split()
        if name[:3] == ["GREEK", "SMALL", "LETTER"] and len(name) == 4 and name[3] != "OMICRON":
            return f"$\\{name[3].lower().replace('lamda', 'lambda')}$"
        # pdfLaTeX stops at a character that its fonts lack.
        has_glyph = re.fullmatch(
            "[a-zA-Z][\u0300-\u0304\u0308\u030a\u030c\u0327]|[ßøØæÆłŁ]",
            unicodedata.normalize("NFD", character),
        )
        return character if has_glyph else f"U+{ord(character):04X}"

    escaped = "".join(map(escape, printable(text)))
    return re.sub(
        r"(?<!\S)-(?=\d)", "$-$", re.sub("-(?=-)", "-{}", re.sub("^  ", r"\\quad ", escaped))
    )
