"""A table as Markdown or LaTeX, in which what users named stays text."""

import re
import unicodedata

from clsweep.orchestrator.report.cells import footnotes, printable, sheets
from clsweep.orchestrator.report.table import Table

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


def as_markdown(table: Table, per_seed: bool = False) -> str:
    def text(cell: str) -> str:
        return re.sub(
            r"[\\`*\[\]<>|~&$#!@]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(cell).strip()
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


def as_latex(table: Table, per_seed: bool = False) -> str:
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
