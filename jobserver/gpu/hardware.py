"""Ask nvidia-smi or rocminfo which GPUs this process can reach, and what each one really is."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterable
from typing import NamedTuple

from jobserver.errors import JobserverError
from jobserver.messages import printable

CUDA, HIP, ROCR = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"
_TOOL_SECONDS = 60


class Gpu(NamedTuple):
    """A physical GPU."""

    identity: str  # The same in every job and container. It starts with the UUID, if there is one.
    instances: tuple[str, ...] = ()  # The UUIDs of its MIG instances.


class Vendor(NamedTuple):
    """How to list and select one maker's GPUs."""

    variable: str  # The one that selects a GPU.
    command: tuple[str, ...]
    parse: Callable[[str], list[Gpu]]


def parse_nvidia_smi(listing: str) -> list[Gpu]:
    """The output of `nvidia-smi -L`."""
    gpus: list[Gpu] = []
    for kind, uuid in re.findall(r"^(GPU| +MIG) .*\(UUID: ([^\s()]+)\)", listing, re.MULTILINE):
        if kind == "GPU":
            gpus.append(Gpu(uuid))
        elif gpus:
            gpus[-1] = Gpu(gpus[-1].identity, (*gpus[-1].instances, uuid))
    return gpus


def parse_rocminfo(listing: str) -> list[Gpu]:
    """The GPUs among the agents that `rocminfo` lists."""
    # Cards with no UUID all show GPU-XX, so the PCI address is part of the identity.
    identities = [
        " ".join(re.findall(r"^ *(?:Uuid|BDFID): +(\S+)", agent, re.MULTILINE))
        for agent in re.split(r"^Agent \d+", listing, flags=re.MULTILINE)
        if re.search(r"^ *Device Type: +GPU\b", agent, re.MULTILINE)
    ]
    return [
        Gpu(identity if identity and identities.count(identity) == 1 else f"{identity} {n}".strip())
        for n, identity in enumerate(identities)
    ]


NVIDIA = Vendor(CUDA, ("nvidia-smi", "-L"), parse_nvidia_smi)
AMD = Vendor(HIP, ("rocminfo",), parse_rocminfo)


def list_gpus(vendors: Iterable[Vendor]) -> tuple[Vendor, list[Gpu]]:
    """The GPUs of the first vendor that has any, in index order, whatever the variables hide."""
    rocm = os.path.join(os.environ.get("ROCM_PATH") or "/opt/rocm", "bin")
    faults = []
    for vendor in vendors:
        name, *arguments = vendor.command
        if not (tool := shutil.which(name) or shutil.which(name, path=rocm)):
            continue
        try:
            listing = subprocess.run(
                [tool, *arguments],
                env={name: value for name, value in os.environ.items() if name != ROCR},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                timeout=_TOOL_SECONDS,
            ).stdout
        except (OSError, subprocess.TimeoutExpired) as error:
            faults.append(f"{tool} failed: {error}")
            continue
        if gpus := vendor.parse(listing):
            return vendor, gpus
        first_line = listing.strip().partition("\n")[0][:200]
        faults.append(f"{tool} lists none" + (f": {first_line}" if first_line else ""))
    why = printable("; ".join(faults)) or "neither nvidia-smi nor rocminfo is on PATH"
    raise JobserverError(f"found no GPU ({why}); name the devices in {CUDA} or {HIP}")
