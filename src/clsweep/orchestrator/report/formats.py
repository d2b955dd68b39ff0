"""A table, or its searches, in each format of `clsweep report`."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from clsweep.orchestrator.report import cells, data, searches
from clsweep.orchestrator.report.latex import as_latex
from clsweep.orchestrator.report.lines import Line
from clsweep.orchestrator.report.markdown import as_markdown
from clsweep.orchestrator.report.sheet import Sheet
from clsweep.orchestrator.report.table import Table
from clsweep.orchestrator.report.terminal import as_text
from clsweep.orchestrator.store.searches import StoredSearch

if TYPE_CHECKING:
    from clsweep.orchestrator.report.drawing import Drawing


@dataclass
class Report:
    table: Table
    per_seed: bool = False
    of_searches: bool = False
    """Whether it is of all that the rows' searches tried, and not of their results."""

    @cached_property
    def searches(self) -> dict[Line, StoredSearch]:
        return searches.searches_of(self.table)

    def text(self, width: int = 10_000) -> str:
        return as_text(*self._content(marks_best=bool(self.table.columns)), width)

    def markdown(self) -> str:
        return as_markdown(*self._content(marks_best=bool(self.table.columns)))

    def latex(self) -> str:
        """A paper's table comes without the winners' settings, which `--search` has."""
        return as_latex(*self._content(marks_best=True, with_winners=False))

    def html(self) -> str:
        """With `per_seed`, each seed's values follow the means."""
        from clsweep.orchestrator.report import figures, html

        sheets, notes = replace(self, per_seed=False)._content(marks_best=True)
        if not self.of_searches:
            sheets += cells.sheets(self.table, per_seed=True) if self.per_seed else []
            notes += filter(None, [figures.lines_to_plot(self.table)[1]])
        return html.page(self.table, sheets, notes, self.drawings())

    def csv(self) -> str:
        if self.of_searches:
            return data.records_as_csv(searches.records(self.searches, self.per_seed))
        return data.as_csv(self.table, self.per_seed)

    def json(self) -> str:
        if self.of_searches:
            return json.dumps(searches.records(self.searches, self.per_seed), indent=1) + "\n"
        return data.as_json(self.table, self.per_seed)

    def drawings(self) -> Iterator[Drawing]:
        """matplotlib takes long to import, and most reports need none."""
        from clsweep.orchestrator.report import figures, search_figures

        if self.of_searches:
            return search_figures.drawings(self.table, self.searches)
        return figures.drawings(self.table)

    def _content(
        self, marks_best: bool, with_winners: bool = True
    ) -> tuple[list[Sheet], list[str]]:
        """The sheets and their notes."""
        table, winners = self.table, searches.winners_sheets(self.table)
        if self.of_searches:
            sheets = searches.sample_sheets(table, self.searches, self.per_seed)
            return [*winners, *sheets], searches.notes(table, self.searches)
        sheets = cells.sheets(table, self.per_seed)
        if not marks_best:
            sheets = [replace(sheet, best=set()) for sheet in sheets]
        notes = cells.footnotes(table, marks_best=marks_best and not self.per_seed)
        return [*sheets, *winners] if with_winners else sheets, notes
