"""Manifests from real generators, with ninja as the judge."""

import json
import os
import subprocess

import pytest

from jobserver.cli import main
from jobserver.ninja.manifest.reader import read_manifest
from jobserver.ninja.places import Places
from jobserver.ninja.request import ReorderRequest
from jobserver.system.subprocesses import module_command
from tests.ninja.manifest.ninja_judge import assert_nothing_to_do, commands, ninja
from tests.toolchain import need, versioned

PROJECTS = {
    "CMakeLists.txt": "cmake_minimum_required(VERSION 3.18)\nproject(p C)\n"
    'add_library(l STATIC "a b.c")\nadd_executable(app main.c)\n'
    'target_compile_definitions(app PRIVATE "PRICE=\\"$5: a|b\\"")\n'
    "target_link_libraries(app l)\n",
    "meson.build": "project('p', 'c')\nl = static_library('l', 'a b.c')\n"
    "executable('app', 'main.c', link_with: l, c_args: '-DPRICE=\"$5: a|b\"')\n",
}
ADDITIONS = {
    "CMakeLists.txt": "add_library(new STATIC new.c)\n",
    "meson.build": "static_library('new', 'new.c')\n",
}


@pytest.mark.parametrize(
    ("generator", "version"),
    [("cmake-system", "ninja-system"), ("cmake-pypi", "ninja-1.13.2"), ("meson", "ninja-1.12.1")],
)
def test_same_commands_nothing_rebuilt_and_regeneration(
    tmp_path, monkeypatch, capsys, remember, generator, version
):
    source, build = tmp_path / "my src", tmp_path / "my build"
    source.mkdir()
    sources = {"main.c": "int main(void) { return 0; }", "a b.c": "int a;", "new.c": "int n;"}
    for name, text in (PROJECTS | sources).items():
        (source / name).write_text(text)
    monkeypatch.setenv("NINJA", versioned(version))
    if generator == "meson":
        description, command = "meson.build", [need("meson"), "setup", build, source]
    else:
        description = "CMakeLists.txt"
        command = [versioned(generator), "-GNinja", "-S", source, "-B", build]
        command.append(f"-DCMAKE_MAKE_PROGRAM={versioned(version)}")
    subprocess.run(command, check=True, capture_output=True)

    assert main(["pools", str(build / "build.ninja"), "--json", f"-o{build}/pooled.ninja"]) == 0
    groups = [g for pool in json.loads(capsys.readouterr().out)["pools"] for g in pool["groups"]]
    assert {group["class"]: group["edges"] for group in groups} == {"C": 2, "link": 1}
    monkeypatch.chdir(build)
    reordered = str(tmp_path / "reordered.ninja")
    # Short files would keep their order, and get no derived manifest.
    remember(source / "main.c", gib=0.1, seconds=5)
    (request := tmp_path / "request.json").write_text(
        json.dumps(ReorderRequest("build.ninja", reordered, ""))
    )
    reorder = module_command("jobserver.ninja.reorder", str(request))
    answer = json.loads(subprocess.check_output(reorder))
    places = Places(bytes.fromhex(answer["places"]))
    compiles = [edge for edge in read_manifest("build.ninja").edges if edge.outputs[0][-2:] == ".o"]
    first, second = (places.get(edge.command()) for edge in compiles)
    assert answer["restart"] and first < second

    manifests = ["build.ninja", "pooled.ninja", reordered]
    for builder in manifests:
        assert commands(build, builder, version) == commands(build, "build.ninja", version)
        ninja(build, "-t", "clean", version=version)
        ninja(build, "-f", builder, version=version)
        for other in manifests:
            assert_nothing_to_do(build, "-f", other, version=version)

    (source / description).write_text(PROJECTS[description] + ADDITIONS[description])
    ninja(build, "-f", "pooled.ninja", version=version)
    assert os.path.exists("libnew.a")
    [new] = [edge for edge in read_manifest("pooled.ninja").edges if "new.c.o" in edge.outputs[0]]
    assert new.pool.startswith("jobserver_")
    assert_nothing_to_do(build, version=version)
    assert_nothing_to_do(build, "-f", "pooled.ninja", version=version)
