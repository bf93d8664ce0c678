"""GPU slots. The vendors' tools are fakes that print what the real ones do."""

import json
import signal
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobserver.errors import JobserverError
from jobserver.gpu.devices import Device, parse_device_list, visible_devices
from jobserver.gpu.hardware import CUDA, HIP, ROCR, parse_nvidia_smi, parse_rocminfo

GPU = [sys.executable, "-m", "jobserver", "gpu", "--"]
HOLD = [*GPU, "sh", "-c", "echo $CUDA_VISIBLE_DEVICES; read line"]
TWO_GPUS = "GPU 0: NVIDIA H100 (UUID: GPU-aa)\nGPU 1: NVIDIA H100 (UUID: GPU-bb)\n"
MIG = """\
  MIG 1g.20gb     Device  0: (UUID: MIG-cc)
  MIG 1g.20gb     Device  1: (UUID: MIG-GPU-bb/2/0)
"""
ROCMINFO = "".join(
    f"Agent {number}\n  Name:     {name}\n  Device Type:             {kind}      \n"
    for number, name, kind in [(1, "EPYC", "CPU"), (2, "gfx942", "GPU"), (3, "gfx942", "GPU")]
)


def fake_tool(folder, name, output):
    (folder / name).write_text(f"#!/bin/sh\nprintf %s '{output}'\n")
    (folder / name).chmod(0o755)


@pytest.fixture
def tools(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize(
    ("gpus", "parent", "children"),
    [
        (False, None, [None, None]),
        (False, "3", ["3", "3"]),
        (True, None, ["0", "1"]),
        (True, "1,0,5", ["0", "1"]),
        (True, "GPU-a,MIG-GPU-bb/2/0", ["GPU-a", "MIG-GPU-bb/2/0"]),
    ],
)
def test_what_workers_see_from_their_start(scripts, gpus, parent, children):
    fake_tool(scripts.folder, "nvidia-smi", TWO_GPUS)
    output = scripts.python(
        f"""
        import json, psutil
        def look(_):
            return job(2), psutil.Process().environ().get({CUDA!r})
        if __name__ == "__main__":
            before = dict(os.environ)
            with jobserver.Executor({4 if gpus else 2}, gpus={gpus}) as executor:
                seen = dict(executor.map(look, range(6)))
                assert os.environ == before
            print(json.dumps(sorted(seen.values(), key=str)))
        """,
        PATH=str(scripts.folder),
        JOBSERVER_CPUS="4",
        **({CUDA: parent} if parent else {}),
    )
    assert json.loads(output) == children


def test_a_dead_worker_fails_only_its_own_task(scripts):
    output = scripts.python(
        """
        if __name__ == "__main__":
            with jobserver.Executor(gpus=True) as executor:
                dead = executor.submit(os._exit, 1)
                after = executor.submit(os.getenv, "CUDA_VISIBLE_DEVICES")
            print(type(dead.exception()).__name__, after.result())
        """,
        CUDA_VISIBLE_DEVICES="7",
    )
    assert output == "BrokenProcessPool 7\n"


def test_an_idle_worker_gives_its_device_to_one_who_waits(scripts):
    output = scripts.python(
        f"""
        if __name__ == "__main__":
            with jobserver.Executor(gpus=True) as executor:
                first = executor.submit(os.getpid).result()
                assert executor.submit(os.getpid).result() == first
                subprocess.run({[*GPU[:-1], "-q", "true"]}, check=True)
                print(executor.submit(os.getpid).result() != first)
        """,
        CUDA_VISIBLE_DEVICES="7",
    )
    assert output == "True\n"


def test_a_command_waits_for_a_device_and_gets_a_dead_holders(scripts):
    holders = [scripts.start(HOLD, CUDA_VISIBLE_DEVICES="2,5") for _ in range(2)]
    devices = [holder.stdout.readline() for holder in holders]
    assert sorted(devices) == ["2\n", "5\n"]
    third = scripts.start(HOLD, CUDA_VISIBLE_DEVICES="2,5")
    assert third.stderr.readline() == "jobserver: waiting for a free GPU of 2,5\n"
    holders[1].kill()
    assert third.stdout.readline() == devices[1]


def test_a_holders_own_children_share_its_device(scripts):
    command = [*GPU, *GPU, *GPU, "sh", "-c", "echo $CUDA_VISIBLE_DEVICES"]
    assert scripts.run(command, CUDA_VISIBLE_DEVICES="2,5").stdout == "2\n"


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        (["sh", "-c", "exit 7"], 7, ""),
        (["sh", "-c", "kill -PIPE $$"], -signal.SIGPIPE, ""),
        (["no-such-program"], 127, "command not found"),
        (["/"], 126, "cannot run"),
        ([], 2, "no command"),
    ],
)
def test_exit_status(scripts, command, status, message):
    assert message in scripts.run([*GPU, *command], status, CUDA_VISIBLE_DEVICES="0").stderr


def test_a_lock_folder_that_others_can_write_to_is_refused(scripts):
    (scripts.folder / "locks").mkdir()
    (scripts.folder / "locks").chmod(0o777)
    stderr = scripts.run([*GPU, "true"], 2, CUDA_VISIBLE_DEVICES="0").stderr
    assert "others can write to it" in stderr and "JOBSERVER_GPU_LOCKS" in stderr


@pytest.mark.parametrize("text", ["", " ", ",", "-1", "NoDevFiles"])
def test_an_empty_list_is_an_error(text):
    with pytest.raises(JobserverError, match="names no device"):
        visible_devices({CUDA: text})


def test_rocm_variables(tools):
    assert visible_devices({ROCR: "4, 6,4"}) == [
        Device("4", (ROCR,), "4"),
        Device("6", (ROCR,), "6"),
    ]
    assert visible_devices({ROCR: "4,6", HIP: "1", CUDA: "1"}) == [Device("1", (HIP, CUDA), "6")]


def rocminfo(*gpus):
    agents = [("CPU-XX", "CPU", 0), *((uuid, "GPU", address) for uuid, address in gpus)]
    return "".join(
        f"Agent {number}  \n*******\n  Uuid:   {uuid}  \n  Device Type:   {kind}  \n"
        f"  BDFID:   {address}  \n"
        for number, (uuid, kind, address) in enumerate(agents, start=1)
    )


def identities(environment):
    return [device.identity for device in visible_devices(environment)]


def test_two_jobs_that_each_see_their_gpu_as_0_do_not_wait_for_each_other(scripts):
    def start(uuid, name):
        (folder := scripts.folder / f"{uuid}-{name}").mkdir()
        fake_tool(folder, "nvidia-smi", f"GPU 0: NVIDIA H100 (UUID: {uuid})\n")
        path = f"{folder}:{scripts.environment['PATH']}"
        return scripts.start(HOLD, PATH=path, CUDA_VISIBLE_DEVICES=name)

    assert [start(uuid, "0").stdout.readline() for uuid in ("GPU-aa", "GPU-bb")] == ["0\n"] * 2
    assert "waiting for a free GPU" in start("GPU-bb", "GPU-b").stderr.readline()


def test_every_name_of_an_nvidia_gpu_is_one_lock(tools):
    fake_tool(tools, "nvidia-smi", TWO_GPUS)
    assert identities({}) == ["GPU-aa", "GPU-bb"]
    assert identities({CUDA: "1,GPU-bb,GPU-B"}) == ["GPU-bb"] * 3
    assert identities({CUDA: "1", ROCR: "1,0"}) == ["GPU-bb"]  # Slurm sets both on any node.


@pytest.mark.parametrize("uuids", [("GPU-0a", "GPU-1b", "GPU-2c"), ("GPU-XX",) * 3])
def test_every_name_of_an_amd_gpu_is_one_lock(tools, uuids):
    gpus = list(zip(uuids, (256, 512, 768), strict=True))
    fake_tool(tools, "rocminfo", rocminfo(*gpus))
    *others, last = identities({})
    assert len({*others, last}) == 3
    for names in ({HIP: "2"}, {ROCR: "2"}, {ROCR: "2", CUDA: "0"}, {ROCR: "0,2", HIP: "1"}):
        assert identities(names) == [last]
    if uuids[2] != "GPU-XX":
        assert identities({ROCR: "GPU-2C", HIP: "0"}) == [last]
    fake_tool(tools, "rocminfo", rocminfo(gpus[2]))  # A device cgroup hides the others.
    assert identities({ROCR: "0"}) == [last]


def test_with_no_tool_the_variables_still_tell_devices_apart(tools):
    assert identities({ROCR: "4", CUDA: "0"}) != identities({ROCR: "6", CUDA: "0"})
    first, second = ({CUDA: "0", "SLURM_JOB_GPUS": gpus} for gpus in "23")
    assert identities(first) != identities(second)


@pytest.mark.parametrize("variables", [{HIP: ""}, {HIP: "", CUDA: "0"}, {ROCR: "", HIP: "0"}])
def test_an_empty_rocm_list_hides_every_amd_gpu(tools, variables):
    fake_tool(tools, "rocminfo", ROCMINFO)
    with pytest.raises(JobserverError, match="names no device"):
        visible_devices(variables)


@pytest.mark.parametrize("variables", [{HIP: "1"}, {HIP: ""}, {ROCR: "1"}, {HIP: "0", CUDA: "0,1"}])
def test_rocm_variables_mean_nothing_to_nvidia_gpus(tools, variables):
    fake_tool(tools, "nvidia-smi", TWO_GPUS)
    expected = [Device("0", (CUDA,), "GPU-aa"), Device("1", (CUDA,), "GPU-bb")]
    assert visible_devices(variables) == expected


def test_with_both_vendors_the_variable_chooses(tools):
    fake_tool(tools, "nvidia-smi", TWO_GPUS)
    fake_tool(tools, "rocminfo", ROCMINFO)
    assert visible_devices({HIP: "1"}) == [Device("1", (HIP,), "1")]
    assert identities({HIP: "", CUDA: "1"}) == ["GPU-bb"]


@pytest.mark.parametrize(
    ("tool", "variables"),
    [
        ("nvidia-smi", {CUDA: "0,2,1"}),
        ("nvidia-smi", {CUDA: "0,GPU-ff,1"}),
        ("rocminfo", {HIP: "0,2,1"}),
        ("rocminfo", {ROCR: "0,2,1"}),
        ("rocminfo", {ROCR: "1", HIP: "0,1"}),
        ("rocminfo", {ROCR: "1,7,0", HIP: "0,2"}),
    ],
)
def test_a_list_ends_at_a_device_that_does_not_exist(tools, tool, variables):
    fake_tool(tools, tool, ROCMINFO if tool == "rocminfo" else TWO_GPUS)
    assert [device.name for device in visible_devices(variables)] == ["0"]


def test_mig_instances_replace_their_gpu(tools):
    fake_tool(tools, "nvidia-smi", TWO_GPUS + MIG)
    assert [device.name for device in visible_devices({})] == ["GPU-aa", "MIG-cc", "MIG-GPU-bb/2/0"]


def test_listing_tries_each_vendor_and_says_what_failed(tools):
    with pytest.raises(JobserverError, match="neither nvidia-smi nor rocminfo"):
        visible_devices({})
    fake_tool(tools, "nvidia-smi", "Failed to initialize NVML")
    with pytest.raises(JobserverError, match="lists none: Failed to initialize NVML"):
        visible_devices({})
    fake_tool(tools, "rocminfo", ROCMINFO)
    assert visible_devices({}) == [Device("0", (HIP,), "0"), Device("1", (HIP,), "1")]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.sampled_from([TWO_GPUS, MIG, ROCMINFO, ",", "0", "-1"]) | st.text()).map("".join)
)
def test_parsers_give_only_usable_names(text):
    names = parse_device_list(text)
    assert len(set(names)) == len(names)
    assert all(name in text and "," not in name for name in names)
    assert all(names + [gpu.identity for gpu in parse_nvidia_smi(text) + parse_rocminfo(text)])
