"""Merges several runs' reports into one."""

import statistics
from collections import Counter

from rows import Report, Row


def identity(row: Row) -> tuple[object, ...]:
    """Without the baseline, since some rows take whichever was faster in that run."""
    return tuple(row.get(key) for key in ("name", "transport", "bytes", "slots"))


def median_row(runs: list[Row]) -> Row:
    """The run with the median ratio, whole, so that its figures and its verdict agree."""
    ratios = [row["ratio"] for row in runs if row.get("ratio") is not None]
    if len(ratios) < 2:
        return runs[0]
    middle = statistics.median_low(ratios)
    chosen = next(row for row in runs if row.get("ratio") == middle)
    return chosen | {"spread": [min(ratios), max(ratios)]}


def merge(reports: list[Report]) -> Report:
    if len(reports) == 1:
        return reports[0]
    runs: dict[tuple[object, ...], list[Row]] = {}
    for report in reports:
        # A measure can have several rows, each beside another library.
        seen: Counter[tuple[object, ...]] = Counter()
        for row in report["results"]:
            seen[identity(row)] += 1
            runs.setdefault((*identity(row), seen[identity(row)]), []).append(row)
    return reports[0] | {"runs": len(reports), "results": list(map(median_row, runs.values()))}
