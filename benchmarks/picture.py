"""Draws the README's picture from the README's table of headline figures."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

ROOT = Path(__file__).parent.parent
PEER, OURS = "#9aa3ad", "#2563c9"


def headline_table() -> list[list[str]]:
    section = (ROOT / "README.md").read_text("utf-8").partition("## Results")[2].partition("\n## ")[0]
    rows = [line.strip("|").split("|") for line in section.splitlines() if line.startswith("|") and "---" not in line]
    return [[cell.strip().replace("`", "") for cell in row] for row in rows]


def main() -> None:
    (_, *titles), *rows = headline_table()
    names = [row[0] for row in rows]
    colours = [OURS if name.startswith("gramnet") else PEER for name in names]
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "gramnet", "font.size": 10}
    figure, panels = plt.subplots(1, len(titles), figsize=(9.5, 2.3), sharey=True, layout="constrained")
    for column, (panel, title) in enumerate(zip(panels, titles, strict=True), 1):
        cells = [row[column] for row in rows]
        values = [float(re.sub(r"[^\d.]", "", cell)) for cell in cells]
        if "%" in cells[0]:  # dots, since bars would have to start at 0
            panel.scatter(values, names, c=colours, s=60)
            panel.set_xlim(min(values) - 0.5, max(values) + 1.3)
        else:
            panel.barh(names, values, color=colours, height=0.6)
            panel.set_xlim(0, 1.35 * max(values))
        for name, value, cell in zip(names, values, cells, strict=True):
            panel.annotate(cell, (value, name), (7, 0), textcoords="offset points", va="center")
        panel.set_title(title, loc="left", fontsize=10)
        panel.set_xticks([])
        panel.tick_params(length=0)
        panel.spines[:].set_visible(False)
    panels[0].invert_yaxis()
    figure.savefig(ROOT / "docs/results.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
