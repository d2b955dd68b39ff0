"""A table as Markdown or LaTeX, in which what users named stays text."""

import re
import unicodedata

from clsweep.orchestrator.report.cells import Sheet, footnotes, printable, sheets
from clsweep.orchestrator.report.table import Table

MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]<>|~&$#!@]|(?<![^\W_])_|_(?![^\W_])")
"""Punctuation that Markdown acts on. An underscore inside a word is safe."""
LATEX_LETTER = re.compile("[a-zA-Z][\u0300-\u0304\u0308\u030a\u030c\u0327]|[ßøØæÆłŁ]")
"""Letters beyond ASCII that pdfLaTeX can print, with accents as separate characters (NFD)."""
LATEX_ESCAPES = {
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


def as_markdown(table: Table, per_seed: bool = False) -> str:
    blocks = []
    for sheet in sheets(table, per_seed):
        blocks += [_escape_markdown(sheet.caption), _markdown_table(sheet)]
    blocks += map(_escape_markdown, footnotes(table))
    return "\n\n".join(blocks) + "\n"


def _markdown_table(sheet: Sheet) -> str:
    header = list(map(_escape_markdown, sheet.header))
    alignment = ["---" if column < sheet.label_columns else "---:" for column in range(len(header))]
    body = [list(map(_escape_markdown, cells)) for cells in sheet.body]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, alignment, *body])


def _escape_markdown(text: str) -> str:
    return MARKDOWN_SPECIAL.sub(r"\\\g<0>", printable(text).strip())


def as_latex(table: Table, per_seed: bool = False) -> str:
    """Needs the booktabs package. The footnotes go in the first table's caption."""
    first, *others = sheets(table, per_seed)
    lines = _latex_table(first, footnotes(table, marks_best=bool(first.best)))
    for sheet in others:
        lines += _latex_table(sheet, notes=[])
    return "\n".join(lines) + "\n"


def _latex_table(sheet: Sheet, notes: list[str]) -> list[str]:
    caption = [sheet.caption]
    if sheet.best:
        caption.append("The best is in bold.")
    caption += notes
    alignment = "l" * sheet.label_columns + "r" * (len(sheet.header) - sheet.label_columns)
    header = list(map(_escape_latex, sheet.header))
    body = [list(map(_escape_latex, cells)) for cells in sheet.body]
    for row, column in sheet.best:
        body[row][column] = rf"\textbf{{\boldmath {body[row][column]}}}"
    return [
        r"\begin{table}",
        r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{_escape_latex(' '.join(caption))}}}",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        _latex_row(header),
        r"\midrule",
        *map(_latex_row, body),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]


def _latex_row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _escape_latex(text: str) -> str:
    text = "".join(map(_latex_character, printable(text)))
    text = re.sub("^  ", r"\\quad ", text)  # LaTeX would drop an indent of spaces.
    text = re.sub("-(?=-)", "-{}", text)  # Two hyphens would join into a dash.
    return re.sub(r"(?<!\S)-(?=\d)", "$-$", text)  # A negative number takes a minus sign.


def _latex_character(character: str) -> str:
    if character in LATEX_ESCAPES:
        return LATEX_ESCAPES[character]
    if character.isascii() or LATEX_LETTER.fullmatch(unicodedata.normalize("NFD", character)):
        return character
    greek = re.fullmatch(r"GREEK SMALL LETTER (\S+)", unicodedata.name(character, ""))
    if greek and greek[1] != "OMICRON":  # LaTeX has no \omicron.
        command = greek[1].lower().replace("lamda", "lambda")  # Unicode spells it without the b.
        return f"$\\{command}$"
    return f"U+{ord(character):04X}"  # pdfLaTeX stops at a character that its fonts lack.
