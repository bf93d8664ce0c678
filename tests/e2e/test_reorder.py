"""When the wrapper starts ninja again on a derived manifest."""

import pytest

from tests.toolchain import versioned

MORE_THAN_THE_LOOK_AHEAD = 80


@pytest.mark.parametrize("ninja", ["ninja-system", "ninja-1.13.2"])
@pytest.mark.parametrize(("inputs", "is_derived"), [("", True), ("always", False)])
def test_a_generator_that_comes_first_runs_once(project, ninja, inputs, is_derived):
    sources = project.sources(MORE_THAN_THE_LOOK_AHEAD, "")
    manifest = project.root / project.ninja_file(sources)
    text = manifest.read_text().replace(".cpp\n", ".cpp || made.h\n")
    generator = f"build made.h: run {inputs}\n  line = echo ran >> runs; touch made.h\n"
    manifest.write_text(f"{text}build always: phony\n{generator}")
    project.wrap("--cpus", 2, versioned(ninja))
    project.assert_built(sources)
    assert (project.root / "runs").read_text() == "ran\n"
    assert ("derived" in project.journal("ninja")[-1]) == is_derived
    assert len(project.starts()) == len(sources)
