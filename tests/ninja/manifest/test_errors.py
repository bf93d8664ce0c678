import os

import pytest

from jobserver.errors import JobserverError
from jobserver.ninja.manifest import reader
from jobserver.ninja.manifest.reader import read_manifest
from jobserver.ninja.manifest.writer import write_manifest

RULE = "rule r\n  command = c\n"


def refusal(folder, text):
    (folder / "build.ninja").write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(JobserverError) as caught:
        read_manifest("build.ninja", str(folder))
    return str(caught.value).replace(f"{folder}/", "")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = 1 $\n 2\n\n# c\nbuild o: nope\n", "5: unknown build rule 'nope'"),
        (RULE + "build o: r\nbuild ./o: r\n", "4: multiple rules generate o"),
        (RULE + "build o r\n", "3: expected 'build OUTPUTS: RULE INPUTS'"),
        (RULE + "build o: r C:/i\n", "3: a second ':'"),
        (RULE + "build o: r\n  pool = p\n", "3: unknown pool name 'p'"),
        (RULE + "build o: r\n  dyndep = d\n", "3: dyndep 'd' is not an input"),
        (RULE + "build o: r\n\n  a = 1\n", "5: an indented line must be"),
        (RULE + "build $o: r\n", "3: the path $o is empty"),
        ("rule r\n\tcommand = c\n", "2: tabs are not allowed"),
        ("rule r\r\n  deps = gcc\r\n", "1: rule 'r' needs an indented 'command ='"),
        (RULE + "  pool = $pool\nbuild o: r\n", "4: in rule 'r', 'pool' refers to itself"),
        ("\na = $(b)\n", "2: bad $-escape"),
        ("default x\n", "1: unknown target 'x'"),
        ("a = 1\nb = 2", "2: the last line must end with a newline"),
        ("\ninclude gone\n", "2: cannot read gone: No such file"),
        ("\ufeffa = 1\n", "1: ninja does not accept a byte order mark"),
        ("a = 1\n".encode("utf-16"), "1: a NUL byte"),
        ("a = xx\n" + "a = $a$a$a$a\n" * 40, "14: a value expands to more than 64 MiB"),
    ],
)
@pytest.mark.parametrize("piece_bytes", [1, 1 << 16])
def test_file_line_and_cause(tmp_path, monkeypatch, text, message, piece_bytes):
    monkeypatch.setattr(reader, "_PIECE_BYTES", piece_bytes)
    assert refusal(tmp_path, text).startswith(f"build.ninja:{message}")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_is_never_cut_inside_a_statement(tmp_path, monkeypatch, newline):
    text = "rule r\n  command = $a $in\nbuild o: r $\ni\n# c\n  a = x$\ny$$\nbuild p: r\n"
    (tmp_path / "build.ninja").write_text(text, newline=newline)
    for size in range(len(text)):
        monkeypatch.setattr(reader, "_PIECE_BYTES", size)
        edges = read_manifest("build.ninja", str(tmp_path)).edges
        assert [edge.command() for edge in edges] == ["xy$ i", " "]


def test_an_include_cycle_is_refused_under_any_name(tmp_path):
    (tmp_path / "a").write_text("\nsubninja link\n")
    (tmp_path / "link").symlink_to("build.ninja")
    assert refusal(tmp_path, "include a\n") == "a:2: include cycle: build.ninja -> a -> link"


def test_a_fifo_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    assert "not a regular file" in refusal(tmp_path, "include fifo\n")


def test_limits_on_size(tmp_path, monkeypatch):
    with open(tmp_path / "huge", "wb") as sparse:
        sparse.truncate(reader.MAX_BYTES)
    assert "over 1024 MiB" in refusal(tmp_path, "include huge\n")
    for level in range(70):
        (tmp_path / f"{level}").write_text(f"include {level + 1}\n" * 2)
    assert "nested more than 64 deep" in refusal(tmp_path, "include 0\n")
    (tmp_path / "70").write_text("")
    monkeypatch.setattr(reader, "MAX_FILES", 100)
    assert "more than 100 files" in refusal(tmp_path, "include 30\n")


def test_a_command_that_would_change_is_not_written(tmp_path):
    text = "rule r\n  command = c $pool\n  pool = $x\nbuild o: r\nx = console\n"
    (tmp_path / "in").write_text(text)
    with pytest.raises(JobserverError, match="cannot move o"):
        write_manifest(read_manifest("in", str(tmp_path)), str(tmp_path / "out"), "")
    assert os.listdir(tmp_path) == ["in"]
