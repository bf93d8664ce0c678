"""Which GPUs the environment makes visible, and how a child is told to use one."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from jobserver.errors import JobserverError
from jobserver.gpu.hardware import AMD, CUDA, HIP, NVIDIA, ROCR, Gpu, list_gpus

MAX_DEVICES = 1024


class Device(NamedTuple):
    """A GPU or a MIG instance that one task can have to itself."""

    name: str  # As typed. Another job may have the same name for a different device.
    variables: tuple[str, ...]  # Those that a child gets the name in.
    identity: str  # What is locked.


def visible_devices(environment: Mapping[str, str]) -> list[Device]:
    """The devices that `environment` makes visible, or else all. Never empty."""
    # In the order in which HIP reads them.
    given = [name for name in (HIP, CUDA, ROCR) if name in environment]
    prefers_amd = given and given[0] != CUDA and parse_device_list(environment[given[0]])
    try:
        vendor, gpus = list_gpus((AMD, NVIDIA) if prefers_amd else (NVIDIA, AMD))
    except JobserverError:
        if not given:
            raise
        vendor, gpus = AMD, []  # which reads all three variables
    if vendor is NVIDIA:
        given = [name for name in given if name == CUDA]
    if not given:
        return _all_devices(vendor.variable, gpus)

    variable, names = given[0], parse_device_list(environment[given[0]])
    # On ROCm the other two variables count within this one's list.
    outer = parse_device_list(environment[ROCR]) if ROCR in given[1:] else None
    # Some ROCm programs refuse to start if HIP's and CUDA's disagree.
    variables = tuple(name for name in given if name != ROCR) or (ROCR,)
    # With no tool to ask, Slurm's machine-wide numbers at least tell two jobs apart.
    allocation = environment.get("SLURM_STEP_GPUS") or environment.get("SLURM_JOB_GPUS")
    identities = _identify(names, outer, gpus, f"{allocation}/" if allocation else "")
    devices = [Device(name, variables, id_) for name, id_ in zip(names, identities, strict=False)]
    if not 0 < len(devices) <= MAX_DEVICES:
        amount = f"more than {MAX_DEVICES} devices" if devices else "no device"
        raise JobserverError(
            f"{variable}={environment[variable][:80]!r} names {amount}; "
            "list the GPUs to use, or unset it to use them all"
        )
    return devices


def parse_device_list(text: str) -> list[str]:
    """Each name once. As in CUDA, the list ends at an entry that is no device, such as -1."""
    names = []
    for name in map(str.strip, text.split(",")):
        if not name or name.startswith("-") or name.lower() in ("none", "void", "nodevfiles"):
            break
        names.append(name)
    return list(dict.fromkeys(names))


def _identify(
    names: list[str], outer: list[str] | None, gpus: list[Gpu], unknown: str
) -> Iterator[str]:
    """Ends, as the runtimes do, at the first name that no device has.

    An index says little: under Slurm's device cgroups, each job's first GPU is number 0.
    """
    within = dict(enumerate(_identify(outer, None, gpus, unknown))) if outer else {}
    for name in names:
        if outer is not None and name.isdecimal():
            identity = within.get(int(name[:9]))
        elif not (identity := _look_up(name, gpus)) and (not gpus or name.startswith("MIG-")):
            identity = unknown + name  # a MIG instance has a second name, which no tool lists
        if not identity:
            return
        yield identity


def _look_up(name: str, gpus: list[Gpu]) -> str | None:
    """The identity that an index, a UUID or the start of a UUID stands for."""
    by_index = {str(index): gpu.identity for index, gpu in enumerate(gpus)}
    if name.isdigit():
        return by_index.get(name)
    identities = (identity for gpu in gpus for identity in (gpu.identity, *gpu.instances))
    matches = [identity for identity in identities if identity.lower().startswith(name.lower())]
    return matches[0] if len(matches) == 1 else None


def _all_devices(variable: str, gpus: list[Gpu]) -> list[Device]:
    variables = (variable,)
    if any(gpu.instances for gpu in gpus):
        # An index cannot name a MIG instance, and a divided GPU runs nothing itself.
        uuids = (uuid for gpu in gpus for uuid in gpu.instances or [gpu.identity])
        return [Device(uuid, variables, uuid) for uuid in uuids]
    return [Device(str(index), variables, gpu.identity) for index, gpu in enumerate(gpus)]
