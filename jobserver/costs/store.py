"""The SQLite file behind the history. Every failure is raised; `History` handles them."""

import contextlib
import itertools
import json
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from jobserver.costs.keys import INSTALLED
from jobserver.costs.records import (
    MOST_NAMESAKES,
    MOST_NEIGHBOURS,
    STEP,
    Record,
    Variant,
    curve_from_points,
    curve_to_points,
)

Wanted = Callable[[str, str], bool]  # filters rows by their project's name and source

FORMAT_VERSION = 2
MOST_RECORDS = 100_000
_MOST_FAILURES = 1000
_APPLICATION_ID = 0x4A4F4253  # "JOBS": tells our file from another program's database

_TABLES = (
    """CREATE TABLE phases (
        source TEXT NOT NULL, tool TEXT NOT NULL,
        architecture TEXT NOT NULL, optimisation TEXT NOT NULL, compiler TEXT NOT NULL,
        curve TEXT NOT NULL, finished INTEGER NOT NULL, width INTEGER NOT NULL,
        folder TEXT NOT NULL, name TEXT NOT NULL,
        peak INTEGER NOT NULL, seconds REAL NOT NULL, recorded REAL NOT NULL,
        project TEXT NOT NULL,
        UNIQUE (source, project, tool, architecture, optimisation, compiler))""",
    "CREATE TABLE failures (project TEXT NOT NULL, source TEXT NOT NULL, UNIQUE (project, source))",
)
_INDEXES_AND_VERSION = (
    "CREATE INDEX by_name ON phases (name, recorded)",
    "CREATE INDEX by_folder ON phases (folder, recorded)",
    "CREATE INDEX by_age ON phases (recorded)",
    f"CREATE INDEX steps ON phases (tool) WHERE compiler = '{STEP}'",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
# What brings a file of each older version up to date. Version 0 is an empty file.
_UPGRADES = {
    0: (*_TABLES, *_INDEXES_AND_VERSION),
    1: (
        "ALTER TABLE phases RENAME TO old",
        *_TABLES,
        "INSERT INTO phases SELECT *, '' FROM old",
        "DROP TABLE old",
        *_INDEXES_AND_VERSION,
    ),
}
# Format 1 named no project. Its records go to the first project that compiles the file again.
_ADOPT = "UPDATE OR IGNORE phases SET project = ? WHERE source = ? AND project = ''"
# A phase that was cut short replaces a whole one only if it had already outgrown it.
_UPSERT = """INSERT INTO phases VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (source, project, tool, architecture, optimisation, compiler) DO UPDATE SET
        curve = excluded.curve, finished = excluded.finished, width = excluded.width,
        peak = excluded.peak, seconds = excluded.seconds, recorded = excluded.recorded
    WHERE excluded.finished OR excluded.peak > peak"""


class Store:
    """An open history. A file of an older format is upgraded as it is opened."""

    def __init__(self, path: str, create: bool, busy_timeout: float) -> None:
        if create:
            os.makedirs(os.path.dirname(path), exist_ok=True)
        self._db = sqlite3.connect(path, timeout=busy_timeout, isolation_level=None)
        try:
            # An fsync would stall the memory watcher. A killed process still loses nothing.
            self._db.execute("PRAGMA synchronous = OFF")
            if self._version() != FORMAT_VERSION:
                self._upgrade_file_or_copy()
        except sqlite3.Error:
            self._db.close()
            raise

    def _upgrade_file_or_copy(self) -> None:
        try:
            self._upgrade()
        except sqlite3.OperationalError as error:
            if is_busy(error):
                raise
            # The file is read-only, or its disk is full. "" names a temporary database.
            with contextlib.closing(self._db) as original:
                self._db = sqlite3.connect("", isolation_level=None)
                original.backup(self._db)
            self._upgrade()
            self._db.execute("PRAGMA query_only = ON")  # a write must fail, not vanish

    def _upgrade(self) -> None:
        with self._transaction():
            # Another build may have upgraded the file while we waited for it.
            for statement in _UPGRADES.get(self._version(), ()):
                self._db.execute(statement)

    def _version(self) -> int:
        owner, version, tables = self._db.execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if version > FORMAT_VERSION:
            raise sqlite3.DatabaseError(
                f"its format {version} is from a newer release of jobserver"
            )
        if tables and owner != _APPLICATION_ID:
            raise sqlite3.DatabaseError("it is another program's database")
        return int(version) if tables else 0

    def set_busy_timeout(self, seconds: float) -> None:
        self._db.execute(f"PRAGMA busy_timeout = {round(seconds * 1000)}")

    def of_file(self, project: str, source: str) -> list[Record]:
        return self._select("source = ? AND project = ?", source, project)

    def files_like(self, source: str, wanted: Wanted | None) -> list[tuple[str, str]]:
        """The project and source of that file, then of some with its name. The newest are first."""
        query = "SELECT project, source FROM phases WHERE %s = ? ORDER BY recorded DESC"
        same = self._rows(query % "source", source, most=MOST_NEIGHBOURS, wanted=wanted)
        name = os.path.basename(source)
        return same + self._rows(query % "name", name, most=MOST_NAMESAKES, wanted=wanted)

    def in_folder(self, folder: str, wanted: Wanted | None) -> list[Record]:
        return self._select("folder = ?", folder, most=MOST_NEIGHBOURS, wanted=wanted)

    def with_highest_peaks(self, count: int, wanted: Wanted | None = None) -> list[Record]:
        """Every record of the `count` files with the highest peaks."""
        query = (
            "SELECT project, source FROM phases GROUP BY source, project ORDER BY max(peak) DESC"
        )
        files = self._rows(query, most=count, wanted=wanted)
        return [record for file in files for record in self.of_file(*file)]

    def everything(self) -> list[Record]:
        return self._select("1")

    def some_sources(self, project: str) -> list[str]:
        """Of those inside its tree."""
        query = (
            "SELECT DISTINCT source FROM phases WHERE project = ? "
            f"AND source NOT LIKE '/%' AND source NOT LIKE '{INSTALLED}%' LIMIT 32"
        )
        return [source for (source,) in self._rows(query, project)]

    def step_programs(self) -> list[str]:
        query = f"SELECT DISTINCT tool FROM phases WHERE compiler = '{STEP}'"
        return [tool for (tool,) in self._rows(query)]

    def failures(self) -> list[tuple[str, str]]:
        return self._rows("SELECT project, source FROM failures")

    def _select(
        self, condition: str, *values: str, most: int | None = None, wanted: Wanted | None = None
    ) -> list[Record]:
        """The newest first."""
        query = (
            "SELECT project, source, tool, architecture, optimisation, compiler, curve, finished, "
            f"width FROM phases WHERE {condition} ORDER BY recorded DESC, rowid DESC"
        )
        rows = self._rows(query, *values, most=most, wanted=wanted)
        try:
            return list(map(_record, rows))
        except (ValueError, TypeError) as error:
            raise sqlite3.DatabaseError("it holds a damaged record") from error

    def _rows(
        self, query: str, *values: str, most: int | None = None, wanted: Wanted | None = None
    ) -> list[Any]:
        """The limit counts only wanted rows, or a large project would hide a small one."""
        with contextlib.closing(self._db.execute(query, values)) as rows:
            kept = (row for row in rows if not wanted or wanted(row[0], row[1]))
            return list(itertools.islice(kept, most))

    def write(self, records: Iterable[Record], outcomes: Mapping[tuple[str, str], bool]) -> None:
        """`outcomes` says, for a project and a source, whether it failed."""
        now = time.time()
        with self._transaction():
            for record in records:
                if record.project:
                    self._db.execute(_ADOPT, (record.project, record.source))
                self._db.execute(_UPSERT, _row(record, now))
            for file, failed in outcomes.items():
                self._db.execute("DELETE FROM failures WHERE project = ? AND source = ?", file)
                if failed:
                    self._db.execute("INSERT INTO failures VALUES (?, ?)", file)

    def prune(self, keep: int = MOST_RECORDS) -> None:
        """Forget the oldest records. SQLite reuses their pages, which bounds the file."""
        with self._transaction():
            for table, newest_first, most in (
                ("phases", "recorded DESC, rowid DESC", keep),
                ("failures", "rowid DESC", min(keep, _MOST_FAILURES)),
            ):
                older = f"SELECT rowid FROM {table} ORDER BY {newest_first} LIMIT -1 OFFSET {most}"
                self._db.execute(f"DELETE FROM {table} WHERE rowid IN ({older})")

    def clear(self) -> None:
        self.prune(keep=0)
        self._db.execute("VACUUM")

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def close(self) -> None:
        self._db.close()


def is_busy(error: Exception) -> bool:
    """Whether another build held the file for longer than we would wait."""
    return "database is locked" in str(error)


def _record(row: Any) -> Record:
    project, source, tool, *variant, points, finished, width = row
    curve = curve_from_points(json.loads(points))
    return Record(source, tool, Variant(*variant), curve, bool(finished), int(width), project)


def _row(record: Record, now: float) -> tuple[str | float, ...]:
    curve = json.dumps(curve_to_points(record.curve), separators=(",", ":"))
    return (
        *(record.source, record.tool, *record.variant, curve, record.finished, record.width),
        *os.path.split(record.source),
        *(round(record.curve.peak), record.curve.seconds, now, record.project),
    )
