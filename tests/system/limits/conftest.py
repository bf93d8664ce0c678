import os

import pytest

from jobserver.system.limits import Probe


class Kernel:
    """A procfs and cgroup mounts made of plain files, on a host of 64 CPUs and 256 GiB."""

    def __init__(self, folder):
        self.folder = folder
        self.probe = Probe(str(folder / "proc"))
        self._meminfo = {}
        self.meminfo(MemTotal=256, MemAvailable=200)

    def meminfo(self, **gib):
        self._meminfo |= {f"{name}:": f"  {size << 20} kB" for name, size in gib.items()}
        self.write("proc", meminfo=self._meminfo)

    def write(self, folder, **files):
        """In each name, the first underscore after a controller stands for a dot."""
        (self.folder / folder).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            if isinstance(content, dict):
                content = "\n".join(f"{key} {value}" for key, value in content.items())
            name = name.replace("_", ".", 2 if "kmem" in name else 1)
            (self.folder / folder / name).write_text(f"{content}\n")

    def mount(self, memberships, *mounts):
        """Each mount is its root, its folder, and its v1 controllers or None."""
        lines = ["1 0 8:1 / / rw shared:1 - ext4 /dev/sda1 rw"]
        for root, folder, controllers in mounts:
            self.write(folder)
            point = str(self.folder / folder).replace(" ", r"\040")
            kind = f"cgroup cgroup rw,{controllers}" if controllers else "cgroup2 cgroup2 rw"
            lines.append(f"30 1 0:26 {root} {point} rw,nosuid shared:4 master:2 - {kind}")
        self.write("proc/self", cgroup=memberships, mountinfo="\n".join(lines))


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    kernel = Kernel(tmp_path)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    return kernel
