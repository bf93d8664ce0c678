"""Gives the folders that pip and uv make anew for each build the same names every time."""

import fcntl
import hashlib
import itertools
import os
import re
import shutil
from collections.abc import Sequence

from jobserver.system import processes
from jobserver.system.folders import make_private, real_user

_BETWEEN_PATHS = r"""=:,@\s"'"""
# A whole absolute path. Each group is what stays the same in such a folder's name.
_RANDOM_FOLDER = re.compile(
    rf"(?:(?<![^{_BETWEEN_PATHS}])|(?<=-I)|(?<=-isystem)|(?<=-iquote))/[^{_BETWEEN_PATHS}]*/"
    r"(?:(pip-(?:req-build|build-env|wheel|install)|build-(?:env|via-sdist)|\.mesonpy)-\w{8}"
    r"|(\w[\w.-]*)_[0-9a-f]{32}|(\.tmp)\w{6}|(tmp)\w{8}(?:\.build-temp)?)"
    rf"(?![^/{_BETWEEN_PATHS}])"
)
_OPTIONS_FILE = re.compile(r"(@|(?:--options-file|-optf)[=\0])([^,\0]+)")
# Their values are no inputs, and may end up in the outputs.
_KEPT_AS_TYPED = ("-D", "-o", "-MF", "-MT", "-MQ")


class StablePaths:
    """Links to those folders, which last as long as the build."""

    def __init__(self) -> None:
        self._links: dict[str, str] = {}  # by the folder
        self._folder, self._lock = "", -1
        self._began_in = f"{os.getcwd()}/"

    def is_random(self, path: str) -> bool:
        return any(map(self._is_new, _RANDOM_FOLDER.finditer(path)))

    def rewritten(self, words: Sequence[str], cwd: str) -> list[str]:
        changed = []
        for before, word in itertools.pairwise(["", *words]):
            found = _OPTIONS_FILE.fullmatch(word) or _OPTIONS_FILE.fullmatch(f"{before}\0{word}")
            if word.startswith(_KEPT_AS_TYPED) or before in _KEPT_AS_TYPED:
                changed.append(word)
            elif found:
                changed.append(word.removesuffix(found[2]) + self._rewritten_file(found[2], cwd))
            else:
                changed.append(_RANDOM_FOLDER.sub(self._link_to, word))
        return changed

    def _rewritten_file(self, name: str, cwd: str) -> str:
        """CMake puts nvcc's include folders in a file of options."""
        text = os.fsdecode(processes.read(os.path.join(cwd, name), whole=True))
        if not self.is_random(text) or "-D" in text:
            return name
        content = os.fsencode(_RANDOM_FOLDER.sub(self._link_to, text))
        path = f"{self._own_folder()}/{hashlib.sha256(content).hexdigest()}.rsp"
        if not os.path.exists(path):
            with open(path, "wb") as file:
                file.write(content)
        return path

    def close(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
            os.close(self._lock)

    def _is_new(self, found: re.Match[str]) -> bool:
        """A name like tempfile's says too little of a folder that the user has chosen to be in."""
        is_users = found[4] and self._began_in.startswith(f"{found[0]}/")
        return not is_users and os.path.isdir(found[0])

    def _link_to(self, found: re.Match[str]) -> str:
        if not self._is_new(found):
            return found[0]
        if found[0] not in self._links:
            # The history knows a folder of this name for a random one.
            kind = f"{self._own_folder()}/pip-req-build-{found[found.lastindex or 0].strip('.')}"
            number = sum(link.rpartition("-")[0] == kind for link in self._links.values())
            os.symlink(found[0], f"{kind}-{number}")
            self._links[found[0]] = f"{kind}-{number}"
        return self._links[found[0]]

    def _own_folder(self) -> str:
        """The first that no other build is using. Not in TMPDIR, which may itself be new."""
        if self._folder:
            return self._folder
        parent = make_private(f"/tmp/jobserver-{real_user()}")
        for number in itertools.count():
            self._lock = os.open(f"{parent}/paths{number}.lock", os.O_RDWR | os.O_CREAT, 0o600)
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(self._lock)
                continue
            self._folder = f"{parent}/paths{number}"
            shutil.rmtree(self._folder, ignore_errors=True)  # a killed build's
            os.mkdir(self._folder)
            break
        return self._folder
