"""The report as one HTML file that needs no network."""

import base64
import hashlib
import json
from html import escape
from pathlib import Path
from string import Template

from jobserver.journal.recording import Recording
from jobserver.messages import printable
from jobserver.report.facts import Facts
from jobserver.report.files import PROBES, result_of
from jobserver.report.layout import lanes_of, rows_of
from jobserver.report.outline import (
    Listing,
    Table,
    outline_of,
    pauses_table,
    predictions_table,
    runners_table,
    tools_table,
)

_COLOURS = 6  # tools that get one of their own
_SHORTEST_SPAN = 0.002  # waits below this are the gate's own round trip


def as_page(recording: Recording, facts: Facts) -> str:
    script = _asset("charts.js") + _asset("files.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    data = json.dumps(_data(recording, facts), separators=(",", ":"), check_circular=False)
    outline = outline_of(facts)
    return Template(_asset("page.html")).substitute(
        digest=digest,
        name=escape(outline.name),
        outcome=escape(facts["outcome"]),
        verdict="good" if facts["status"] == 0 else "bad",
        figures="".join(_figure(label, value) for label, value in outline.figures),
        listings="".join(map(_listing, outline.listings)),
        pauses=_table(pauses_table(facts, len(facts["paused"]))),
        tables="".join(_table(of(facts)) for of in (predictions_table, runners_table, tools_table)),
        style=_asset("page.css"),
        data=data.replace("<", "\\u003c"),
        script=script,
    )


def _asset(name: str) -> str:
    return (Path(__file__).parent / "assets" / name).read_text(encoding="utf-8")


def _figure(label: str, value: str) -> str:
    main, _, detail = value.partition(", ")
    return f"<div><dt>{label}</dt><dd>{escape(main)}<small>{escape(detail)}</small></dd></div>"


def _listing(listing: Listing) -> str:
    items = "".join(f"<li>{escape(item)}</li>" for item in listing.items)
    return f"<h2>{listing.title}</h2><ul>{items}</ul>"


def _table(table: Table) -> str:
    if not table.rows:
        return ""
    head = "".join(f"<th>{column}</th>" for column in table.columns)
    rows = ("".join(f"<td>{escape(cell)}</td>" for cell in row) for row in table.rows)
    return (
        f"<section><h2>{table.title}</h2><table><thead><tr>{head}</tr></thead>"
        f"<tbody>{''.join(f'<tr>{row}</tr>' for row in rows)}</tbody></table>"
        f'<p class="note">{table.note}</p></section>'
    )


def _data(recording: Recording, facts: Facts) -> Facts:
    """Rows are lists, not objects: the names of their fields would be most of the file."""
    tools = {tool["tool"]: index for index, tool in enumerate(facts["tools"])}
    coloured = list(tools)[:_COLOURS]
    files = [
        file | {"name": printable(file["name"]), "peak_tool": printable(file["peak_tool"])}
        for file in facts["files"]
    ]
    jobs = []
    for job, row in zip(recording.begun, rows_of(recording.begun), strict=True):
        spans = [
            [start, end, state, lane, tools[p.tool], round(p.peak), printable(p.about.architecture)]
            for p, lane in zip(job.phases, lanes_of(job), strict=True)
            for state, start, end in p.spans
            if end - start >= _SHORTEST_SPAN
        ]
        name = printable(f"{PROBES}: {job.name}" if job.is_probe else job.name)
        times = job.arrived, job.began, job.since
        jobs.append([name, result_of(job, recording), *times, round(job.peak), row, spans])
    return {
        "seconds": facts["seconds"],
        "deadline": facts["deadline_seconds"],
        "cpus": facts["cpus"],
        "tools": list(map(printable, tools)),
        "readings": [
            [*reading[:-1], [reading.by_tool.get(tool, 0) for tool in coloured]]
            for reading in recording.readings
        ],
        "columns": list(files[0]) if files else [],
        "files": [list(file.values()) for file in files],
        "jobs": jobs,
    }
