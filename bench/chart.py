"""Draws a benchmark report as bar charts in one SVG."""

from dataclasses import dataclass
from xml.sax.saxutils import escape

from rows import Report, figure_text, machine_text, select, size_text

OURS, RAW, PEER = "#0b6fc2", "#9aa3ad", "#d9822b"
WIDTH, COLUMN_WIDTH, MARGIN = 940, 460, 20
GROUP_WIDTH, LABEL_WIDTH, BAR_WIDTH, BAR_STEP = 66, 108, 200, 16


@dataclass(frozen=True)
class Bar:
    label: str
    value: float
    colour: str


@dataclass(frozen=True)
class Panel:
    title: str
    scale: str
    groups: list[tuple[str, list[Bar]]]


def handoff_panel(report: Report) -> Panel:
    copies = select(report, "handoff_copy")
    groups = [
        (
            row["transport"],
            [Bar("cushare", row["value"], OURS), Bar("raw calls", row["baseline"], RAW)],
        )
        for row in copies or select(report, "handoff", "host")
    ]
    title = "Copy 4 KiB in, and hand it over" if copies else "Hand-off on host"
    return Panel(title, "microseconds; shorter is better", groups)


def busy_panel(report: Report) -> Panel:
    best = {row["bytes"]: row["baseline"] for row in select(report, "busy_send")}
    groups = [
        (
            size_text(row["bytes"]),
            [
                Bar("cushare", row["value"], OURS),
                Bar("best raw way", best[row["bytes"]], RAW),
                Bar("copy, IPC event", row["baseline"], PEER),
            ],
        )
        for row in select(report, "busy_send_event")
        if row["bytes"] in best
    ]
    return Panel("GPU to GPU, beside a busy process", "microseconds; shorter is better", groups)


def staged_panel(report: Report) -> Panel:
    groups = [
        (
            size_text(row["bytes"]),
            [Bar("cushare", row["value"], OURS), Bar("raw chunks", row["baseline"], RAW)],
        )
        for row in select(report, "staged")
    ]
    return Panel("One staged frame", "GB/s, GPU to host to GPU; longer is better", groups)


def ucx_panel(report: Report) -> Panel:
    """The rows of `staged` may be of other runs, so these cannot share its panel."""
    groups = [
        (
            size_text(row["bytes"]),
            [
                Bar("cushare", row["bytes"] / row["value"] / 1000, OURS),
                Bar("UCX", row["bytes"] / row["baseline"] / 1000, PEER),
            ],
        )
        for row in select(report, "ucx_staged")
    ]
    return Panel("One staged frame, beside UCX", "GB/s; longer is better", groups)


def stream_panel(report: Report) -> Panel:
    rows = [row for row in select(report, "stream") if row["transport"] != "host"]
    groups = [
        (
            f"{row['slots']} slots",
            [Bar("cushare", row["value"], OURS), Bar("raw ring", row["baseline"], RAW)],
        )
        for row in rows
    ]
    frames = size_text(rows[0]["bytes"]) if rows else ""
    return Panel(
        f"{frames} frames, a kernel on each side", "frames a second; longer is better", groups
    )


def python_panel(report: Report) -> Panel:
    groups = [
        (
            size_text(row["bytes"]),
            [
                Bar("with install()", row["value"], OURS),
                Bar("stock PyTorch", row["baseline"], PEER),
            ],
        )
        for row in select(report, "torch_queue")
    ]
    return Panel("New tensors through mp.Queue", "tensors a second; longer is better", groups)


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style}>{escape(words)}</text>'


def draw_panel(panel: Panel, x: int, y: int, shapes: list[str]) -> int:
    """Adds the panel's shapes, and gives the y below it. Every scale is linear, from zero."""
    shapes.append(text(x, y + 14, panel.title, ' font-size="15" font-weight="bold"'))
    shapes.append(text(x, y + 31, panel.scale, ' fill="#59636e"'))
    y += 42
    longest = max(bar.value for _, bars in panel.groups for bar in bars)
    left = x + GROUP_WIDTH + LABEL_WIDTH
    for name, bars in panel.groups:
        shapes.append(text(x, y + 11, name, ' font-weight="bold"'))
        for bar in bars:
            length = max(1.0, BAR_WIDTH * bar.value / longest)
            shapes += [
                text(left - 6, y + 11, bar.label, ' text-anchor="end"'),
                f'<rect x="{left}" y="{y}" width="{length:.1f}" height="13" fill="{bar.colour}"/>',
                text(left + length + 5, y + 11, figure_text(bar.value)),
            ]
            y += BAR_STEP
        y += 8
    return y + 14


def draw(report: Report) -> str:
    shapes: list[str] = []
    bottoms = [MARGIN, MARGIN]
    for make in (busy_panel, handoff_panel, staged_panel, stream_panel, ucx_panel, python_panel):
        panel = make(report)
        if panel.groups:
            column = bottoms.index(min(bottoms))
            x = MARGIN + column * COLUMN_WIDTH
            bottoms[column] = draw_panel(panel, x, bottoms[column], shapes)
    caption = f"Medians on {machine_text(report['machine'])}"
    shapes.append(text(MARGIN, max(bottoms), caption, ' font-size="11" fill="#59636e"'))
    height = max(bottoms) + MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"'
            f' viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12"'
            ' fill="#1f2328">',
            f'<rect width="{WIDTH}" height="{height}" fill="#fff"/>',
            *shapes,
            "</svg>\n",
        ]
    )
