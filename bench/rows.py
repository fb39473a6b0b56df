"""Reads the rows of a benchmark report, and writes them as table cells."""

from typing import Any

Row = dict[str, Any]
Report = dict[str, Any]

COLUMNS = ("measure", "via", "frame", "median", "p99", "baseline", "unit", "ratio", "goal", "met")


def empty_report() -> Report:
    return {"results": [], "skipped": [], "failed": []}


def make_row(
    name: str,
    transport: str,
    nbytes: int,
    unit: str,
    figures: tuple[float, float],
    baseline_name: str,
    *,
    at_least: float | None = None,
    at_most: float | None = None,
) -> Row:
    """`figures` are cushare's and the baseline's, and the goal is for their ratio."""
    value, baseline = figures
    row: Row = {"name": name, "transport": transport, "bytes": nbytes, "unit": unit}
    row |= {"value": round(value, 3), "baseline": round(baseline, 3)}
    row |= {"baseline_name": baseline_name, "ratio": round(value / baseline, 4)}
    if at_least is not None:
        row |= {"goal": f"at least {at_least:g}x", "met": row["ratio"] >= at_least}
    elif at_most is not None:
        row |= {"goal": f"at most {at_most:g}x", "met": row["ratio"] <= at_most}
    return row


def select(report: Report, name: str, transport: str | None = None) -> list[Row]:
    return [
        row
        for row in report["results"]
        if row["name"] == name and transport in (None, row.get("transport"))
    ]


def microseconds(row: Row, key: str = "value") -> float:
    """One frame's time, from a row in either unit."""
    return float(row["bytes"] / row[key] / 1000 if row["unit"] == "GB/s" else row[key])


def size_text(count: int) -> str:
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if count >= 1 << shift:
            return f"{round(count / (1 << shift), 1):g} {unit}"
    return f"{count} B"


def figure_text(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2 if value >= 0.1 else 3}f}"


def baseline_text(row: Row) -> str:
    chunk = row.get("baseline_chunk_bytes")
    return str(row.get("baseline_name", "")) + (f" of {size_text(chunk)}" if chunk else "")


def cells(row: Row) -> list[str]:
    """One text for each of COLUMNS."""
    frame = size_text(row["bytes"])
    if row["unit"] == "frames/s":
        frame += f" x {row['slots']}"
    met = row.get("met")
    return [
        row["name"],
        row.get("transport", ""),
        frame,
        *(figure_text(row.get(key)) for key in ("value", "p99", "baseline")),
        row["unit"],
        figure_text(row.get("ratio"))
        + (" ({} to {})".format(*map(figure_text, row["spread"])) if "spread" in row else ""),
        row.get("goal") or "-",
        "-" if met is None else "yes" if met else "NO",
    ]


def machine_text(machine: Row) -> str:
    parts = []
    if machine.get("gpu"):
        driver = f"driver {machine['driver']}, " if machine.get("driver") else ""
        parts.append(f"{machine['gpu']} ({driver}CUDA {machine['cuda']})")
    parts += [f"{machine['cpu']} ({machine['cores']} cores)", machine["os"]]
    return ", ".join(parts)
