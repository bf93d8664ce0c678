"""The report's words and tables, which the text, the Markdown and the page each lay out."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from jobserver.journal.closing import at_least
from jobserver.messages import printable
from jobserver.report.facts import Facts
from jobserver.report.files import DONE, FAILED, IGNORED, OUT_OF_MEMORY
from jobserver.units import format_count, format_duration, format_size

MOST_ROWS = 10
_MOST_PAUSES = 50  # in a table; the page has them all
_SHORTEST_PAUSE = 0.05  # seconds: a shorter one would be shown as 0.0s


class Table(NamedTuple):
    title: str
    columns: list[str]
    rows: list[list[str]]
    users_columns: int = 1  # how many, from the left, hold the user's text
    note: str = ""


class Listing(NamedTuple):
    """Sentences, which may hold the user's text."""

    title: str
    items: list[str]


class Outline(NamedTuple):
    """A whole report or comparison, ready to be laid out."""

    name: str
    outcome: str
    figures: list[tuple[str, str]]
    tables: list[Table]
    listings: Sequence[Listing] = ()


def outline_of(facts: Facts) -> Outline:
    tables = [*_file_tables(facts), pauses_table(facts, _MOST_PAUSES)]
    tables += [tools_table(facts), predictions_table(facts), runners_table(facts)]
    filled = [table for table in tables if table.rows]
    return Outline(name_of(facts), facts["outcome"], _figures(facts), filled, _listings(facts))


def name_of(facts: Facts) -> str:
    place = f" in {facts['project']}" if facts["project"] else ""
    return printable(facts["command"] + place)


def start_of(facts: Facts) -> str:
    return str(facts["started"]).replace("T", " ").replace("Z", " UTC")


def note_of_more(rows: Sequence[object], shown: int) -> str:
    return f"And {len(rows) - shown:,} more." if len(rows) > shown else ""


def _figures(facts: Facts) -> list[tuple[str, str]]:
    time = format_duration(facts["seconds"])
    if deadline := facts["deadline_seconds"]:
        side = "past" if facts["seconds"] > deadline else "within"
        time += f", {side} the deadline of {format_duration(deadline)}"
    use, remote = "not known", ""
    if facts["cpu_use"] is not None:
        use = f"{facts['cpu_use']:.0%} of {format_count(facts['cpus'], 'CPU')}"
        use += f", {format_duration(facts['cpu_seconds'])} of CPU time"
    if facts["remote_seconds"]:
        remote = f"{format_duration(facts['remote_seconds'])}, summed over the other machines"
    restarts = f"{facts['restarts']:,}"
    if facts["restarts"]:
        restarts += f", {format_duration(facts['redone_seconds'])} of work redone"
    peak = f"{_peak(facts)} of {format_size(facts['memory_bytes'])}"
    if facts["rest_bytes"]:
        peak += f", up to {format_size(facts['rest_bytes'])} outside the compilers"
    shipped = facts["shipped_files"]
    figures = [
        ("Started", start_of(facts)),
        ("Time", time),
        ("Jobs", f"{facts['jobs']:,}"),
        ("CPU use", use),
        ("Remote compiles", remote),
        ("Peak memory", peak),
        ("Memory needed", _memory_needed(facts)),
        ("Shipped costs", f"used for {format_count(shipped, 'file')}" if shipped else ""),
        ("Governed", _governed(facts["governed"]) if facts["files"] else ""),
        ("Restarts", restarts),
        ("Pauses", f"{facts['pauses']:,}"),
        ("Kernel OOM kills", f"{facts['oom_kills']:,}" if facts["oom_kills"] else ""),
    ]
    return [(label, value) for label, value in figures if value]


def _peak(row: Facts) -> str:
    return at_least(format_size(row["peak_bytes"]), row["cut_short"] and row["peak_bytes"] > 0)


def _memory_needed(facts: Facts) -> str:
    least, fast = facts["least_memory_bytes"], facts["fast_memory_bytes"]
    if not least:
        return ""
    if not fast:
        return f"over {format_size(least)}, since only a part was built"
    speed = f"within 10% of full speed on {format_count(facts['cpus'], 'CPU')}"
    more = "which is also" if fast == least else f"{format_size(fast)} to be"
    return f"{format_size(least)} to build at all, {more} {speed}"


def _governed(shares: Facts | None) -> str:
    if shares is None:
        return ""
    cpu, memory = f"{shares['cpu_share']:.0%} of the CPU time", shares["memory_share"]
    text = cpu if memory is None else f"{cpu}, {memory:.0%} of the peak memory"
    escaped = shares["ungoverned_cpu_seconds"] or shares["ungoverned_peak_bytes"]
    return text if escaped else f"{text}; we saw no compiler escape"


def _listings(facts: Facts) -> list[Listing]:
    causes = [bottleneck["text"] for bottleneck in facts["bottlenecks"]]
    if not causes and facts["status"] == 0:
        causes = ["nothing that cost a tenth of its time"]
    warnings = [
        f"at {format_duration(warning['time'])}: {warning['text'].removeprefix('warning: ')}"
        for warning in facts["warnings"]
    ]
    found = (("Held back by", causes), ("Warnings", warnings))
    return [Listing(title, list(map(printable, items))) for title, items in found if items]


def _file_tables(facts: Facts) -> list[Table]:
    files = facts["files"]
    unfinished = [file for file in files if file["result"] not in (DONE, IGNORED)]
    unfinished.sort(key=lambda file: file["result"] not in (FAILED, OUT_OF_MEMORY))
    longest = sorted(files, key=lambda file: -file["work_seconds"] - file["remote_seconds"])
    columns: dict[str, Callable[[Facts], str]] = {
        "File": lambda file: printable(file["name"]),
        "Tool": lambda file: printable(file["peak_tool"]),
        "Peak": _peak,
        "Work": lambda file: at_least(format_duration(file["work_seconds"]), file["cut_short"]),
        "Remote": lambda file: format_duration(file["remote_seconds"]),
        "Waited": lambda file: format_duration(file["waited_seconds"] + file["paused_seconds"]),
        "Restarts": lambda file: str(file["restarts"]),
        "Result": lambda file: file["result"],
    }

    def table(title: str, chosen: list[Facts], last: list[str], note: str = "") -> Table:
        names = ["File", "Tool", "Peak", "Work", *["Remote"] * bool(facts["remote_seconds"]), *last]
        rows = [[columns[name](file) for name in names] for file in chosen]
        return Table(title, names, rows, users_columns=2, note=note)

    heaviest = [file for file in _first_of_each(files, MOST_ROWS) if file["peak_bytes"]]
    waits = ["Waited", "Restarts"]
    return [
        table(
            "Not finished", unfinished[:MOST_ROWS], ["Result"], note_of_more(unfinished, MOST_ROWS)
        ),
        table("Heaviest files", heaviest, waits),
        table("Longest jobs", _first_of_each(longest, MOST_ROWS // 2), waits),
    ]


def _first_of_each(files: list[Facts], most: int) -> list[Facts]:
    """A file may be compiled twice, as for a static and a shared library."""
    by_name: dict[str, Facts] = {}
    for file in files:
        if len(by_name) == most:
            break
        by_name.setdefault(file["name"], file)
    return list(by_name.values())


def pauses_table(facts: Facts, most: int) -> Table:
    pauses = [pause for pause in facts["paused"] if pause["seconds"] >= _SHORTEST_PAUSE]
    rows = [
        [
            printable(pause["name"]),
            printable(pause["tool"]),
            format_duration(pause["start"]),
            format_duration(pause["seconds"]),
        ]
        for pause in pauses[:most]
    ]
    note = note_of_more(pauses, most)
    return Table("Pauses", ["File", "Tool", "At", "For"], rows, users_columns=2, note=note)


def tools_table(facts: Facts) -> Table:
    rows = [
        [
            printable(tool["tool"]),
            f"{tool['runs']:,}",
            format_duration(tool["seconds"]),
            _peak(tool),
        ]
        for tool in facts["tools"][:MOST_ROWS]
    ]
    return Table("Time by tool", ["Tool", "Runs", "Time", "Peak"], rows)


def predictions_table(facts: Facts) -> Table:
    rows = []
    note = (
        "Predictions, not measurements: the recorded work, planned with a history, on CPUs as fast "
        "as these that nothing else uses. The fixed count has one nvcc thread a job."
    )
    if facts["status"] != 0:
        note += " The build did not finish, so they cover only the part that ran."
    if facts["cut_short"]:
        note += " Work that was cut short may need any amount of memory."
    for guess in facts["predictions"]:
        machine = f"{format_count(guess['cpus'], 'CPU')}, {format_size(guess['memory_bytes'])}"
        if (guess["cpus"], guess["memory_bytes"]) == (facts["cpus"], facts["memory_bytes"]):
            machine += " (this one)"
        row = [machine, "does not fit", "none", ""]
        if guess["seconds"] is not None:
            row[1] = format_duration(guess["seconds"])
        elif guess["least_seconds"] is not None:
            row[1:3] = f"over {format_duration(guess['least_seconds'])}, if it fits", "not known"
        if guess["fixed_jobs"]:
            row[2:] = str(guess["fixed_jobs"]), format_duration(guess["fixed_seconds"])
        rows.append(row)
    columns = ["Machine", "With jobserver", "Best MAX_JOBS", "With that"]
    return Table("What if (predicted)", columns, rows, users_columns=0, note=note)


def runners_table(facts: Facts) -> Table:
    times = ("seconds", "shard_seconds", "last_job_seconds")
    rows = [
        [str(row["runners"]), *(format_duration(row[time]) if row[time] else "" for time in times)]
        for row in facts.get("runners", ())
    ]
    note = "Without the time to set up a runner, to move the cache and to read from it."
    if deadline := facts.get("runners_deadline_seconds"):
        fewest = facts["fewest_runners"] or "none is enough"
        note = f"Fewest runners to finish in {format_duration(deadline)}: {fewest}. {note}"
    if facts["cut_short"]:
        note += " The build was cut short, so these are only lower bounds."
    columns = ["Runners", "In all", "Longest shard", "Last job"]
    return Table("On several runners (predicted)", columns, rows, users_columns=0, note=note)
