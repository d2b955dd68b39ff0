"""Keep a bucket's index up to date while a sweep runs."""

import contextlib
from collections import deque
from collections.abc import Iterator

from clsweep.orchestrator.store import index
from clsweep.orchestrator.store.folder import SEARCH, SweepFolder
from clsweep.orchestrator.store.history import TRAININGS
from clsweep.orchestrator.store.records import FAILURE, RESULT
from clsweep.orchestrator.store.repeating import repeating
from clsweep.orchestrator.training.job import Job

INDEX_SECONDS = 30
"""Between writes. A reader fetches each record that is newer by itself."""


class Indexer:
    def __init__(self, folder: SweepFolder, has_searches: bool) -> None:
        """The plan must have been made, since it reads the records that the folder has so far."""
        self._folder, self._has_searches = folder, has_searches
        self._ended: deque[str] = deque()
        """Attempts' folders."""
        records = folder.index.records()
        self._content = index.encode(records)
        self._is_written = folder.root.is_local or folder.index.is_current()
        self._proposals = {path for path in records if path.startswith(SEARCH)}
        """Those of the searches that the index has."""

    def ended(self, job: Job) -> None:
        if not self._folder.root.is_local:
            self._ended.append(f"{TRAININGS}/{job.work.id}/{job.attempt}")

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        try:
            with repeating(self.update, INDEX_SECONDS):
                yield
        finally:
            self.update()

    def update(self) -> None:
        if not self._folder.root.is_local:
            with contextlib.suppress(OSError):  # An index that lags only costs its readers time.
                self._update()

    def _update(self) -> None:
        root, attempts = self._folder.root, list(self._ended)
        paths = [f"{attempt}/{name}" for attempt in attempts for name in (RESULT, FAILURE)]
        if self._has_searches:
            listed = {f"{SEARCH}/{name}" for name in (root / SEARCH).sizes()}
            paths += sorted(listed - self._proposals)
        if records := index.fetch(root, paths):
            self._content += index.encode(records)
            self._proposals |= {path for path in records if path.startswith(SEARCH)}
            self._is_written = False
        for _ in attempts:
            self._ended.popleft()
        if not self._is_written:
            root.write(index.INDEX, self._content)
            self._is_written = True
