"""Where we keep files between runs."""

import contextlib
import os
import stat


def real_user() -> int:
    """Our effective user as the kernel has it. Inside fakeroot, `os.geteuid` says root."""
    with contextlib.suppress(OSError), open("/proc/self/status", "rb") as status:
        for line in status:
            if line.startswith(b"Uid:"):
                return int(line.split()[2])
    return os.geteuid()


def cache_folder() -> str:
    return _xdg("XDG_CACHE_HOME", ".cache")


def state_folder() -> str:
    return _xdg("XDG_STATE_HOME", ".local/state")


def _xdg(variable: str, default: str) -> str:
    if os.path.isabs(base := os.environ.get(variable, "")):
        return os.path.join(base, "jobserver")
    home = os.path.expanduser("~")
    folder = os.path.join(home, default, "jobserver")
    # With no home folder, expanduser returns "~", which must not be created as a relative path.
    if os.path.isabs(home) and (os.access(home, os.W_OK) or os.path.isdir(folder)):
        return folder
    for temporary in own_temporary_folders():
        with contextlib.suppress(OSError):
            return make_private(temporary)
    return "/nonexistent/jobserver"


def own_temporary_folders() -> list[str]:
    """Places that this user's runs share, best first. Pass one to `make_private` before use."""
    return [f"{root}/jobserver-{real_user()}" for root in temporary_roots()]


def temporary_roots() -> list[str]:
    """Places for short-lived files, best first. Any may be missing or read-only."""
    chosen = (os.environ.get(variable, "") for variable in ("TMPDIR", "XDG_RUNTIME_DIR"))
    return [*filter(os.path.isabs, chosen), "/tmp", "/var/tmp", "/dev/shm"]


def make_private(folder: str) -> str:
    """Make `folder` if need be. Raises OSError unless only this user can write to it."""
    os.makedirs(folder, mode=0o700, exist_ok=True)
    found = os.lstat(folder)
    # Inside fakeroot every file seems to be ours, but `access` is not fooled.
    is_ours = found.st_uid == os.geteuid() and os.access(folder, os.W_OK)
    if not stat.S_ISDIR(found.st_mode) or not is_ours or found.st_mode & 0o022:
        raise PermissionError(0, "others can write to it", folder)
    return folder
