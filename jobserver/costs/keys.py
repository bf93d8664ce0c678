"""Finds the project that a file belongs to, and a name for the file that survives a move."""

import contextlib
import functools
import os
import re
import sys
from collections.abc import Sequence
from typing import NamedTuple

SHIPPED_COSTS = "jobserver-costs.jsonl"
INSTALLED = "site-packages/"  # starts the key of a file in any Python environment

_ROOT_MARKERS = (".git", "pyproject.toml", "setup.py", SHIPPED_COSTS)
# A tarball may have none of those. Subfolders have these too, so only the outermost counts.
_BUILD_FILES = ("CMakeLists.txt", "configure", "configure.ac", "meson.build", "Cargo.toml")
# A Makefile without one of these may be a generated one, in a build folder.
_TOP_FILES = ("README", "README.md", "README.rst", "README.txt", "LICENSE", "COPYING")
_VENDOR_FOLDERS = ("third_party", "external", "vendor", "_deps")
# Folders that pip, uv, build, tempfile, conda-build and Bazel make anew, each with its parent.
_RANDOM_FOLDER = re.compile(
    r".*/(?:pip-(?:req-build|install|wheel|build-env|modern-metadata)-.*|.*_[0-9a-f]{32}"
    r"|.*\.build-(?:temp|lib)|\.?tmp\w{6,8}|build-via-sdist-.*|\.mesonpy-.*)"
    r"|.*_[0-9]{13}/work|execroot/.*"
)
# Where a project states its name if pyproject.toml does not, best first.
_NAME_PATTERNS = {
    "PKG-INFO": r"^Name: *([\w.-]+)",
    ".git/config": r"^[ \t]*url *=.*[/:]([\w.-]+?)(?:\.git)?/?$",
    "CMakeLists.txt": r"""^[ \t]*(?i:project) *\(\s*"?([\w.-]+)["\s)]""",
}
_MOST_BYTES = 1 << 18  # to read of such a file
_VERSION_OR_UUID = re.compile(r"-v?[0-9]+(?:\.[0-9]+)+.*|_[0-9a-f]{32}$")


class Project(NamedTuple):
    """A source tree. All fields are empty for a file that lies in none."""

    root: str = ""
    name: str = ""
    states_its_name: bool = False  # otherwise it is named after its folder, which may be renamed
    shipped_costs: str = ""  # the path of its own file, or of an enclosing project's


class Key(str):
    """A file's name in the history. It carries its project, since two may use the same name."""

    __slots__ = ("project",)
    project: Project | None  # with no root, for a file outside the tree whose build compiled it

    @classmethod
    def of(cls, name: str, project: Project | None) -> "Key":
        key = cls(name)
        key.project = project
        return key


def project_of(source: str) -> Project | None:
    return source.project if isinstance(source, Key) else None


def project_and_key(path: str) -> tuple[Project, str]:
    """The key is `path` from the root of its project, or all of it if it has none."""
    folder, slash, name = path.rpartition("/")
    project, start = locate(folder or slash)
    return project, _storable(start + name)


@functools.lru_cache(maxsize=4096)
def locate(folder: str) -> tuple[Project, str]:
    """The project of a folder, and the start of the keys of the files in it."""
    parent, name = os.path.split(folder)
    if not name:
        return Project(), folder[:1]
    outer, parent_key = locate(parent)
    parent_name = os.path.basename(parent)
    if name in ("site-packages", "dist-packages"):
        return Project(), INSTALLED
    is_root = _has_any(folder, _ROOT_MARKERS) or (not outer.root and _is_unpacked(folder))
    if not is_root or parent_key.startswith(INSTALLED):
        is_random = _RANDOM_FOLDER.fullmatch(f"{parent_name}/{name}")
        return outer, "" if is_random else f"{parent_key}{name}/"
    shipped = os.path.join(folder, SHIPPED_COSTS)
    shipped = shipped if os.path.lexists(shipped) else outer.shipped_costs
    if parent_name in _VENDOR_FOLDERS:
        # It keeps its folder's name, or third_party/*/src/utils.cpp would all be one file.
        return outer._replace(shipped_costs=shipped), f"{parent_key}{name}/"
    stated = _stated_name(folder)
    plain = _VERSION_OR_UUID.sub("", name)
    by_folder = "" if _RANDOM_FOLDER.fullmatch(f"{parent_name}/{plain}") else _storable(plain)
    project_name = (stated or by_folder).lower().replace("_", "-")
    return Project(folder, project_name, bool(stated), shipped), ""


def _has_any(folder: str, names: Sequence[str]) -> bool:
    return any(os.path.exists(os.path.join(folder, name)) for name in names)


def _is_unpacked(folder: str) -> bool:
    if folder in ("/tmp", os.path.expanduser("~")):  # a stray file there makes no project
        return False
    return _has_any(folder, _BUILD_FILES) or (
        _has_any(folder, ("Makefile", "makefile", "GNUmakefile")) and _has_any(folder, _TOP_FILES)
    )


def projects_within(root: str) -> set[str]:
    """The names of a project, its submodules and its packages, but of no other clone inside it."""
    names = set()
    for folder, folders, files in os.walk(root):
        if folder != root and (".git" in folders or "pyvenv.cfg" in files):
            folders.clear()
        elif folder == root or any(marker in files for marker in _ROOT_MARKERS):
            names.add(locate(folder)[0].name)
        folders[:] = [name for name in folders if not name.startswith(".")]
    return names - {""}


def _stated_name(root: str) -> str:
    if name := _name_in_pyproject(_text_of(root, "pyproject.toml")):
        return name
    for file, pattern in _NAME_PATTERNS.items():
        if found := re.search(pattern, _text_of(root, file), re.MULTILINE):
            return found[1]
    return ""


def _name_in_pyproject(text: str) -> str:
    if not text:  # the parser is slow to import
        return ""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        name = tomllib.loads(text)["project"]["name"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return ""
    return name if isinstance(name, str) else ""


def _text_of(root: str, name: str) -> str:
    path = os.path.join(root, name)
    if os.path.isfile(path):  # reading a fifo might never end
        with contextlib.suppress(OSError), open(path, "rb") as file:
            return file.read(_MOST_BYTES).decode("utf-8-sig", "replace").replace("\r\n", "\n")
    return ""


def _storable(name: str) -> str:
    """SQLite takes only valid Unicode, and a file's name may be any bytes."""
    return os.fsencode(name).decode(errors="backslashreplace")


def nearest(source: str, files: Sequence[tuple[str, str]]) -> tuple[int, tuple[str, str] | None]:
    """The length of the longest ending that a key shares with `source`, and the first such file.

    Each of `files` is a project's name and a key.
    """
    for file in files:
        if file[1] == source:
            return len(source), file
    parts = source.split("/")[-32:]  # the limit bounds the work on an absurd key
    for start in range(len(parts) if files else 0):
        tail = "/".join(parts[start:])
        for file in files:
            if file[1] == tail or file[1].endswith(f"/{tail}"):
                return len(tail), file
    return 0, None
