"""The report's words and tables, which the text, the Markdown and the page each lay out."""

from typing import NamedTuple

from jobserver.journal.closing import count, held_back
from jobserver.messages import printable
from jobserver.report.facts import Facts
from jobserver.units import format_duration, format_size

_MOST_ROWS = 10


class Table(NamedTuple):
    title: str
    columns: list[str]
    rows: list[list[str]]
    has_names: bool = True  # its first column is the user's text
    note: str = ""


def name_of(facts: Facts) -> str:
    place = f" in {facts['project']}" if facts["project"] else ""
    return printable(facts["command"] + place)


def figures(facts: Facts) -> list[tuple[str, str]]:
    time = format_duration(facts["seconds"])
    if deadline := facts["deadline_seconds"]:
        side = "past" if facts["seconds"] > deadline else "within"
        time += f", {side} the deadline of {format_duration(deadline)}"
    cpus = count(facts["cpus"], "CPU")
    use = f"{facts['slot_use']:.0%} of {cpus} had a job"
    if facts["cpu_use"] is not None:
        use = f"{facts['cpu_use']:.0%} of {cpus}, {facts['slot_use']:.0%} had a job"
    restarts = f"{facts['restarts']:,}"
    if facts["restarts"]:
        restarts += f", {format_duration(facts['redone_seconds'])} of work redone"
    peak = f"{format_size(facts['peak_bytes'])} of {format_size(facts['memory_bytes'])}"
    kills = [("Kernel OOM kills", f"{facts['oom_kills']:,}")] if facts["oom_kills"] else []
    return [
        ("Started", facts["started"].replace("T", " ").replace("Z", " UTC")),
        ("Time", time),
        ("Jobs", f"{facts['jobs']:,}"),
        ("CPU use", use),
        ("Peak memory", peak),
        ("Restarts", restarts),
        ("Pauses", f"{facts['pauses']:,}"),
        *kills,
        ("Held back by", held_back(facts["held_back"])),
    ]


def tables(facts: Facts) -> list[Table]:
    files = facts["files"]
    unfinished = [file for file in files if file["result"] != "done"]
    unfinished.sort(key=lambda file: file["result"] == "unfinished")
    longest = sorted(files, key=lambda file: -file["seconds"])
    columns = ["File", "Peak", "In", "Time", "Waited", "Restarts"]
    found = [
        Table(
            "Not finished",
            [*columns[:4], "Result"],
            [[*_file_row(file)[:4], file["result"]] for file in unfinished[:_MOST_ROWS]],
            note=f"And {len(unfinished) - _MOST_ROWS:,} more." if unfinished[_MOST_ROWS:] else "",
        ),
        Table(
            "Heaviest files", columns, [_file_row(f) for f in files[:_MOST_ROWS] if f["peak_bytes"]]
        ),
        Table("Longest jobs", columns, [_file_row(file) for file in longest[: _MOST_ROWS // 2]]),
        tools_table(facts),
        predictions_table(facts),
    ]
    return [table for table in found if table.rows]


def _file_row(file: Facts) -> list[str]:
    return [
        printable(file["name"]),
        format_size(file["peak_bytes"]),
        printable(file["peak_tool"]),
        format_duration(file["seconds"]),
        format_duration(file["waited_seconds"] + file["paused_seconds"]),
        str(file["restarts"]),
    ]


def tools_table(facts: Facts) -> Table:
    rows = [
        [
            printable(tool["tool"]),
            f"{tool['runs']:,}",
            format_duration(tool["seconds"]),
            format_size(tool["peak_bytes"]),
        ]
        for tool in facts["tools"][:_MOST_ROWS]
    ]
    return Table("Time by tool", ["Tool", "Runs", "Time", "Peak"], rows)


def predictions_table(facts: Facts) -> Table:
    rows = []
    note = (
        "Predictions, not measurements: the recorded work run through the scheduler, with a "
        "history and CPUs as fast as these. The fixed count has one nvcc thread a job."
    )
    if facts["status"] != 0:
        note += " The build did not finish, so they cover only the part that ran."
    for guess in facts["predictions"]:
        machine = f"{count(guess['cpus'], 'CPU')}, {format_size(guess['memory_bytes'])}"
        if (guess["cpus"], guess["memory_bytes"]) == (facts["cpus"], facts["memory_bytes"]):
            machine += " (this one)"
        row = [machine, "does not fit", "none", ""]
        if guess["seconds"] is not None:
            row[1] = format_duration(guess["seconds"])
        if guess["fixed_jobs"]:
            row[2:] = str(guess["fixed_jobs"]), format_duration(guess["fixed_seconds"])
        rows.append(row)
    columns = ["Machine", "With jobserver", "Best MAX_JOBS", "With that"]
    return Table("What if (predicted)", columns, rows, has_names=False, note=note)
