#!/usr/bin/env python3
"""Rewrites a page's results and chart from the bench.json of one or, better, three runs."""

import argparse
import json
import sys
from pathlib import Path

import chart
import medians
from rows import COLUMNS, Report, Row, baseline_text, cells, machine_text, size_text

DOCS = Path(__file__).resolve().parent.parent / "docs"
START, END = "<!-- results: written by bench/update_docs.py -->", "<!-- end of results -->"

# These cannot miss their goals. The first compares the library with itself, the second's baseline
# synchronises where the library does not, and the third sets no copy against a copy.
UNPUBLISHED = ("handoff_flat", "stream_default", "weights_attach")

# A row goes under the first heading that has a prefix of its name; the rest go under the last.
SECTIONS = (
    ("Hand-off", ("handoff", "publish", "release")),
    ("Streams and staging", ("stream", "staged", "fanout")),
    ("Beside a process that keeps the GPU busy", ("busy", "ucx_busy", "python_busy")),
    ("Beside other libraries", ("ucx", "python", "torch")),
    (
        "Serving, weights, video and the network",
        ("request", "serve", "queue", "weights", "video", "vulkan", "opengl", "bridge"),
    ),
    ("PyTorch's loader, and models under error 71", ("loader", "shared_")),
    ("Under `cushare run`", ("run_",)),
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


def results_text(report: Report, stem: str) -> str:
    runs = f"The median of up to {report['runs']} runs" if "runs" in report else "One run"
    judged = [row["met"] for row in report["results"] if row.get("met") is not None]
    lines = [
        f"{runs} on {machine_text(report['machine'])}.",
        f"It met {sum(judged)} of {len(judged)} goals."
        f" [{stem}.json]({stem}.json) is the whole report.",
        "",
        f"![Bar charts of the main rows below]({stem}.svg)",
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


def read_report(path: Path) -> Report:
    try:
        report: Report = json.loads(path.read_text(encoding="utf-8"))
        reason = objection(report)
    except OSError as error:
        sys.exit(f"error: {error}")
    except (ValueError, KeyError, TypeError):
        sys.exit(f"error: {path} is not a report of bench/run")
    if reason:
        sys.exit(f"error: {path} cannot be published: {reason}")
    return report | {
        "results": [row for row in report["results"] if row["name"] not in UNPUBLISHED]
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", metavar="BENCH_JSON", type=Path, nargs="+")
    parser.add_argument("--page", type=Path, default=DOCS / "performance.md")
    arguments = parser.parse_args()
    page = arguments.page
    reports = list(map(read_report, arguments.reports))
    if len({machine_text(report["machine"]) for report in reports}) > 1:
        sys.exit("error: these runs are of different machines")
    report = medians.merge(reports)
    try:
        before, start, rest = page.read_text(encoding="utf-8").partition(START)
    except OSError as error:
        sys.exit(f"error: {error}")
    _, end, after = rest.partition(END)
    if not start or not end:
        sys.exit(f"error: {page} needs the lines {START} and {END}")

    files = {
        page: f"{before}{START}\n{results_text(report, page.stem)}\n\n{END}{after}",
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
