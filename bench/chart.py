"""Draws speed-ups as bars in SVG, one panel beside another."""

from dataclasses import dataclass
from html import escape

PANEL_WIDTH = 440
LABEL_WIDTH = 160
LONGEST_BAR = 220
ROW_HEIGHT = 19
TOP = 62
GAIN, LOSS, INK, FAINT = "#2b6cb0", "#c05621", "#1a202c", "#5f6b7a"


@dataclass
class Panel:
    title: str
    subtitle: str
    bars: list[tuple[str, str, float]]  # Model, case, speed-up.


def text(x: float, y: float, content: str, colour: str = INK, more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" fill="{colour}"{more}>{escape(content)}</text>'


def draw_panel(panel: Panel, scale: float) -> list[str]:
    shapes = [
        text(16, 24, panel.title, more=' font-size="14" font-weight="bold"'),
        text(16, 42, panel.subtitle, FAINT),
    ]
    for row, (model, case, ratio) in enumerate(panel.bars):
        y = TOP + row * ROW_HEIGHT
        if row == 0 or panel.bars[row - 1][0] != model:
            shapes.append(text(16, y + 11, model))
        shapes += [
            text(LABEL_WIDTH - 6, y + 11, case, FAINT, ' text-anchor="end"'),
            f'<rect x="{LABEL_WIDTH}" y="{y}" width="{ratio * scale:.1f}" height="14" '
            f'fill="{GAIN if ratio >= 1 else LOSS}"/>',
            text(LABEL_WIDTH + max(ratio, 1) * scale + 6, y + 11, f"{ratio:.2f}×"),
        ]
    par, bottom = LABEL_WIDTH + scale, TOP + len(panel.bars) * ROW_HEIGHT
    shapes.append(f'<path d="M{par:.1f} {TOP - 5}V{bottom}" stroke="{INK}" stroke-dasharray="3"/>')
    return [*shapes, text(par, bottom + 14, "as fast as the peer", FAINT, ' text-anchor="middle"')]


def draw(panels: list[Panel]) -> str:
    scale = LONGEST_BAR / max([1.0, *(ratio for panel in panels for *_, ratio in panel.bars)])
    width = PANEL_WIDTH * max(1, len(panels))
    height = TOP + ROW_HEIGHT * max([0, *(len(panel.bars) for panel in panels)]) + 26
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" rx="6" fill="white"/>',
    ]
    for index, panel in enumerate(panels):
        lines += [
            f'<g transform="translate({index * PANEL_WIDTH})">',
            *draw_panel(panel, scale),
            "</g>",
        ]
    return "\n".join([*lines, "</svg>\n"])
