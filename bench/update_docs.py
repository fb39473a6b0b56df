#!/usr/bin/env python3
"""Rewrites the results in docs/performance.md, and its chart, from the bench.json of bench/run."""

import argparse
import json
import sys
from pathlib import Path

import chart
from rows import COLUMNS, Report, Row, baseline_text, cells, machine_text, size_text

DOCS = Path(__file__).resolve().parent.parent / "docs"
START, END = "<!-- results: written by bench/update_docs.py -->", "<!-- end of results -->"

# A row goes under the first heading that has a prefix of its name; the rest go under the last.
SECTIONS = (
    ("Hand-off", ("handoff", "publish", "release")),
    ("Streams and staging", ("stream", "staged", "fanout")),
    ("Beside UCX and PyTorch", ("ucx", "python", "torch")),
    ("Opening, and cost at rest", ("",)),
)


def table_line(texts: list[str]) -> str:
    return "| " + " | ".join(text.replace("|", "\\|") for text in texts) + " |"


def table(rows: list[Row]) -> list[str]:
    numeric = {"median", "p99", "baseline", "ratio"}
    lines = [
        table_line([*COLUMNS, "the baseline is"]),
        table_line([*("--:" if column in numeric else "---" for column in COLUMNS), "---"]),
    ]
    first_seen = list(dict.fromkeys(row["name"] for row in rows))
    for row in sorted(rows, key=lambda row: first_seen.index(row["name"])):
        name, *rest, met = cells(row)
        verdict = "**no**" if met == "NO" else met
        lines.append(table_line([f"`{name}`", *rest, verdict, baseline_text(row)]))
    return lines


def results_text(report: Report) -> str:
    judged = [row["met"] for row in report["results"] if row.get("met") is not None]
    lines = [
        f"One run of cushare {report['version']} on {machine_text(report['machine'])}.",
        f"It met {sum(judged)} of {len(judged)} goals."
        " [performance.json](performance.json) is the whole report.",
        "",
        "![Bar charts of the main rows below](performance.svg)",
    ]
    left = report["results"]
    for heading, prefixes in SECTIONS:
        rows = [row for row in left if row["name"].startswith(prefixes)]
        left = [row for row in left if not row["name"].startswith(prefixes)]
        if rows:
            lines += ["", f"### {heading}", "", *table(rows)]
    if report["skipped"]:
        lines += ["", "Not measured in this run:", ""]
        for row in report["skipped"]:
            size = f", {size_text(row['bytes'])}" if row.get("bytes") else ""
            lines.append(f"- `{row['name']}`{size}: {row['reason']}")
    return "\n".join(lines)


def objection(report: Report) -> str | None:
    if report["machine"]["driver_override"]:
        return "it was made with CUSHARE_DRIVER set, so its figures are not a GPU's"
    if report["quick"]:
        return "it was made with --quick, which takes too few samples"
    if report["failed"]:
        return f"{report['failed'][0]['name']} failed in it"
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", metavar="BENCH_JSON", type=Path)
    parser.add_argument("--docs", type=Path, default=DOCS, help="the folder of performance.md")
    arguments = parser.parse_args()
    page = arguments.docs / "performance.md"
    try:
        report = json.loads(arguments.report.read_text(encoding="utf-8"))
        reason = objection(report)
        before, start, rest = page.read_text(encoding="utf-8").partition(START)
    except OSError as error:
        sys.exit(f"error: {error}")
    except (ValueError, KeyError, TypeError):
        sys.exit(f"error: {arguments.report} is not a report of bench/run")
    if reason:
        sys.exit(f"error: {arguments.report} cannot be published: {reason}")
    _, end, after = rest.partition(END)
    if not start or not end:
        sys.exit(f"error: {page} needs the lines {START} and {END}")

    files = {
        page: f"{before}{START}\n{results_text(report)}\n\n{END}{after}",
        page.with_suffix(".svg"): chart.draw(report),
        page.with_suffix(".json"): json.dumps(report, indent=1) + "\n",
    }
    for path, content in files.items():
        path.write_text(content, encoding="utf-8")
        print(f"wrote {path}")
    for row in report["results"]:
        if row.get("met") is False:
            print("a missed goal, for the page to explain:", *cells(row)[:-1])


if __name__ == "__main__":
    main()
