"""What each file cost in earlier builds: the user's own, or those that its project ships."""

import functools
import os
import re
import sqlite3
from collections.abc import Callable
from typing import TextIO, TypeVar

from jobserver.costs.exchange import export_lines
from jobserver.costs.keys import (
    INSTALLED,
    Key,
    Project,
    locate,
    nearest,
    project_and_key,
    project_of,
)
from jobserver.costs.records import STEP, FileCost, Record, costliest_files, total_cost
from jobserver.costs.shipped import MOST_RECORDS, ShippedCosts
from jobserver.costs.store import Store, Wanted, is_busy
from jobserver.messages import say
from jobserver.system.folders import cache_folder

_Row = TypeVar("_Row")

# Seconds to wait for another build's write: briefly while the memory watcher has to keep running.
_WAIT_IN_BUILD = 0.02
_WAIT_AT_END = 5.0
_MOST_BUILD_FOLDERS = 4096  # whose project we remember
# A file that is, or lies right in, one of Python's temporaries: a setup.py tests its compiler.
_SCRATCH_FILE = re.compile(r"/tmp\w{6,8}(?:/[^/]*|\.\w+)$")


def history_path(chosen: str | None) -> str:
    path = chosen or os.environ.get("JOBSERVER_HISTORY") or cache_folder() + os.sep
    if path.endswith(os.sep) or os.path.isdir(path):
        path = os.path.join(path, "history.sqlite")
    return os.path.abspath(os.path.expanduser(path))


class History:
    """Looks up and stores what files cost.

    It never raises: a file that cannot be used costs one warning and is left as it is.
    A `source` is a key from `key_of`. Any other key is looked up in every project.
    """

    def __init__(self, path: str, read_only: bool = False, quiet: bool = False) -> None:
        self.path = path
        self._readable = True
        self._writable = not read_only
        self._quiet = quiet
        self._warned = self._wrote = False
        self._store: Store | None = None
        self._export: TextIO | None = None
        self._unsaved: list[Record] = []
        self._built_in: dict[str, Project] = {}  # by the folder where its compiles run
        self._latest = Project()
        self._former_names: dict[tuple[str, Project], bool] = {}  # whether it once had that name
        self._shipped: dict[str, ShippedCosts] = {}  # by path
        self._unsaved_outcomes: dict[tuple[str, str], bool] = {}  # True for a failure

    @classmethod
    def open(cls, path: str | None, read_only: bool = False, quiet: bool = False) -> "History":
        return cls(history_path(path), read_only, quiet)

    def key_of(self, path: str, cwd: str = "") -> str:
        """The key of a file, from its absolute path and the folder where it is compiled.

        A file that lies in no project counts for the one that is being built.
        """
        if not path:
            return ""
        project, source = project_and_key(path)
        if project.root:
            if len(self._built_in) > _MOST_BUILD_FOLDERS:
                self._built_in.clear()
            self._built_in[cwd] = self._latest = project
        elif not _SCRATCH_FILE.search(path):
            here = locate(cwd)[0]
            built = here if here.root else self._built_in.get(cwd, self._latest)
            project = built._replace(root="")
        self._load_shipped(project)
        return Key.of(source, project)

    def recall(self, source: str) -> list[Record]:
        """The records of the file whose key ends most like `source`, newest first."""
        project = project_of(source)
        own_files = self._read(lambda store: store.files_like(source, self._files_of(project)))
        alike = [record for costs in self._shipped_for(project) for record in costs.like(source)]
        shipped_files = [(record.project, record.source) for record in alike]
        if project:
            for files in (own_files, shipped_files):
                files.sort(key=lambda file: file[0] != project.name)
        own_match, own_file = nearest(source, own_files)
        shipped_match, shipped_file = nearest(source, shipped_files)
        own: list[Record] = []
        if own_file and own_match >= shipped_match:
            own = self._read(lambda store: store.of_file(*own_file))
        if not shipped_file or own_match > shipped_match:
            return own
        shipped = (record for record in alike if (record.project, record.source) == shipped_file)
        # A compile that was cut short never reached its later tools.
        tools = {record.tool for record in own}
        return own + [record for record in shipped if record.tool not in tools]

    def neighbours(self, source: str) -> list[Record]:
        """Records from the same folder: the user's own first, and the newest first."""
        project, folder = project_of(source), os.path.dirname(source)
        records = self._read(lambda store: store.in_folder(folder, self._files_of(project)))
        for costs in self._shipped_for(project):
            records += costs.in_folder(folder)
        return records

    def cost_of(self, source: str) -> FileCost | None:
        """What it takes to compile or link the file. A generator that wrote it does not count."""
        records = [record for record in self.recall(source) if record.variant.compiler != STEP]
        return total_cost(records) if records else None

    def costliest(self, count: int, folder: str = "") -> list[FileCost]:
        """The files with the highest peaks. With `folder`, only those of its project."""
        project = locate(folder)[0] if folder else None
        records = self._read(lambda store: store.with_highest_peaks(count, self._files_of(project)))
        own = {record.source for record in records}
        if project and project.shipped_costs:
            self._load_shipped(project)
            shipped = self._shipped[project.shipped_costs].with_highest_peaks(count)
            records += (record for record in shipped if record.source not in own)
        return costliest_files(records)[:count]

    def step_programs(self) -> set[str]:
        """The programs other than compilers that the user's own builds have recorded."""
        return set(self._read(Store.step_programs))

    def failed_last_time(self, source: str) -> bool:
        return (self._project_name(source), source) in self._failed

    def note_failure(self, source: str) -> None:
        self._note_outcome(source, failed=True)

    def note_success(self, source: str) -> None:
        self._note_outcome(source, failed=False)

    def add(self, record: Record) -> None:
        record = record._replace(project=record.project or self._project_name(record.source))
        if self._writable:
            self._unsaved.append(record)
        if self._export:
            self._export.write(list(export_lines([record]))[-1])

    def export_new_records(self, file: TextIO) -> None:
        """From now on, as each is added."""
        self._export = file
        file.writelines(export_lines([]))

    @property
    def has_unsaved(self) -> bool:
        return bool(self._unsaved or self._unsaved_outcomes)

    def save(self, last: bool = False) -> None:
        wait = _WAIT_AT_END if last else _WAIT_IN_BUILD
        try:
            if (self.has_unsaved or (last and self._wrote)) and (store := self._open(True, wait)):
                store.set_busy_timeout(wait)
                store.write(self._unsaved, self._unsaved_outcomes)
                self._wrote = True
                if last:
                    store.prune()
        except (OSError, sqlite3.Error) as error:
            if is_busy(error) and not last:
                return
            self._writable = self._wrote = False
            self._warn_of_store("write", error)
        self._unsaved.clear()
        self._unsaved_outcomes.clear()

    def close(self) -> None:
        self.save(last=True)
        if self._store:
            self._store.close()

    def _load_shipped(self, project: Project) -> None:
        if (path := project.shipped_costs) and path not in self._shipped:
            room = MOST_RECORDS - sum(map(len, self._shipped.values()))
            self._shipped[path] = ShippedCosts(path, room, self._warn)

    def _project_name(self, source: str) -> str:
        project = project_of(source)
        return project.name if project else ""

    def _shipped_for(self, project: Project | None) -> list[ShippedCosts]:
        if project and project.root:
            return [self._shipped[project.shipped_costs]] if project.shipped_costs else []
        # A link or a generated file in a build folder outside the tree has no project of its own.
        return list(self._shipped.values())

    def _files_of(self, project: Project | None) -> Wanted | None:
        return (lambda name, source: self._belongs(name, source, project)) if project else None

    def _belongs(self, recorded_in: str, source: str, project: Project) -> bool:
        """Whether a source that was recorded under that project name may be a file of `project`."""
        if recorded_in == project.name:
            return True
        if not recorded_in:  # from format 1, or from a file that lay in no project
            return not os.path.isabs(source) or source.startswith(f"{project.root}/")
        if not project.root:  # any project's build may have compiled it
            return source.startswith(("/", INSTALLED))
        if project.states_its_name:
            return False
        # A tree whose folder was renamed is known by its files.
        if (pair := (recorded_in, project)) not in self._former_names:
            sample = self._read(lambda store: store.some_sources(recorded_in))
            here = sum(os.path.exists(os.path.join(project.root, key)) for key in sample)
            self._former_names[pair] = 2 * here >= len(sample) > 0
        return self._former_names[pair]

    @functools.cached_property
    def _failed(self) -> set[tuple[str, str]]:
        """Each a project's name and a source."""
        return set(self._read(Store.failures))

    def _note_outcome(self, source: str, failed: bool) -> None:
        file = self._project_name(source), source
        if source and self._writable and failed != (file in self._failed):
            self._failed ^= {file}
            self._unsaved_outcomes[file] = failed

    def _read(self, query: Callable[[Store], list[_Row]]) -> list[_Row]:
        try:
            store = self._open(create=False)
            return query(store) if store else []
        except (OSError, sqlite3.Error) as error:
            if not is_busy(error):
                self._readable = self._writable = False
                self._warn_of_store("read", error)
            return []

    def _open(self, create: bool, wait: float = _WAIT_IN_BUILD) -> Store | None:
        if self._readable and not self._store and (create or os.path.exists(self.path)):
            self._store = Store(self.path, create, wait)
        return self._store if self._readable else None

    def _warn_of_store(self, action: str, error: Exception) -> None:
        if not self._warned:
            self._warned = True
            cause = getattr(error, "strerror", None) or error
            self._warn(
                f"cannot {action} the history {self.path}: {cause}. "
                "Going on without it; --history PATH names another file."
            )

    def _warn(self, problem: str) -> None:
        if not self._quiet:
            say(f"warning: {problem}")
