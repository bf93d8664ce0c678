"""Puts the gate where every process of a build can load it."""

import contextlib
import os
import re
import stat
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from jobserver.system.drafts import draft_of
from jobserver.system.folders import cache_folder, make_private, own_temporary_folders, real_user

BUILT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "libjobserver-gate.so")
BUILT_AUDIT = os.path.join(os.path.dirname(BUILT), "libjobserver-audit.so")
_PUBLIC_FOLDER = "/var/cache/jobserver"
_UNSAFE_IN_PRELOAD = re.compile(r"[\s:$]")


class Libraries(NamedTuple):
    gate: str = ""  # for LD_PRELOAD
    audit: str = ""  # for LD_AUDIT; empty on processors that audit.c does not know
    spare: str = ""  # another gate, in case a step of the build deletes the first
    why_none: str = ""  # if there is no gate


def install() -> Libraries:
    """Files that are known to load: those that were installed, and a copy."""
    if not os.access(BUILT, os.R_OK):
        return Libraries(why_none="it was not compiled; reinstall with a C compiler")
    usable = (each for each in _candidates() if _loads(each.gate))
    if not (first := next(usable, None)):
        return Libraries(why_none="/bin/sh does not load it from any folder that we can write")
    return first._replace(spare=next(usable, first).gate)


def _candidates() -> Iterator[Libraries]:
    installed = Libraries(BUILT, BUILT_AUDIT if os.access(BUILT_AUDIT, os.R_OK) else "")
    # A static program such as gosu passes the gate on to another user without a look at it.
    if real_user() == 0 and (_UNSAFE_IN_PRELOAD.search(BUILT) or not _is_public(BUILT)):
        yield from _copies(installed, _PUBLIC_FOLDER, is_public=True)
    if not _UNSAFE_IN_PRELOAD.search(BUILT):
        yield installed
    for folder in (cache_folder(), *own_temporary_folders()):
        if not (_UNSAFE_IN_PRELOAD.search(folder) or folder.startswith("/nonexistent")):
            yield from _copies(installed, folder)


def _is_public(path: str) -> bool:
    mode, folder = os.stat(path).st_mode, os.path.dirname(path)
    needed = stat.S_IXOTH if stat.S_ISDIR(mode) else stat.S_IROTH
    return bool(mode & needed) and (folder == path or _is_public(folder))


def _copies(installed: Libraries, folder: str, is_public: bool = False) -> Iterator[Libraries]:
    """Their names come from their content, so releases never mix."""
    with contextlib.suppress(OSError):
        make_private(folder)
        gate = _copy(installed.gate, folder, "gate")
        audit = installed.audit and _copy(installed.audit, folder, "audit")
        for path in filter(None, (folder, gate, audit) if is_public else ()):
            os.chmod(path, 0o755)
        yield Libraries(gate, audit)


def _copy(original: str, folder: str, name: str) -> str:
    with open(original, "rb") as source:
        content = source.read()
    path = os.path.join(folder, f"{name}-{zlib.crc32(content):08x}-{len(content):x}.so")
    try:
        with open(path, "rb") as file:
            if file.read() == content:
                os.utime(path)  # keeps it from cleaners of old temporary files
                return path
    except FileNotFoundError:
        pass
    with draft_of(path) as draft, open(draft, "wb") as file:
        file.write(content)
    return path


def _loads(path: str) -> bool:
    """Try it in the shell that ninja uses. Were that static, no job would wait for its slot."""
    environment = {
        "LD_PRELOAD": path,
        "JOBSERVER_GATE": path,
        "JOBSERVER_JOB": "",
        "JOBSERVER_SOCKET": "",
        "JOBSERVER_SPAWNER": f"{os.getpid()} tokens probe",
    }
    quiet = [(os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0)]
    try:
        argv = ["sh", "-c", 'test -n "$JOBSERVER_JOB"']
        return (
            os.waitpid(os.posix_spawn("/bin/sh", argv, environment, file_actions=quiet), 0)[1] == 0
        )
    except OSError:
        return False
