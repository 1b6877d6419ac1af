"""Draw the first table of docs/performance.md: `python -m asv_benchmarks.peers.figure`."""

from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def draw():
    from matplotlib.figure import Figure

    page = (DOCS / "performance.md").read_text("utf-8")
    table = page[page.index("| Work |") :].partition("\n\n")[0].splitlines()[2:]
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in table]
    rows.sort(key=lambda row: float(row[4]))
    figure = Figure(figsize=(9, 0.9 + 0.24 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.barh([row[0] for row in rows], [float(row[4]) - 1 for row in rows], left=1)
    for height, row in enumerate(rows):
        end = 1.05 * max(1, float(row[4]))
        axes.text(end, height, f"{row[4]}x  {row[2]}", va="center", fontsize=9)
    axes.set(xscale="log", xlabel="The fastest peer's time over fastreg's, at equal accuracy")
    axes.set_xticks(ticks := [1, 3, 10, 30, 100], [f"{tick}x" for tick in ticks])
    axes.set_xlim(0.9 * min(1, float(rows[0][4])), 4 * float(rows[-1][4]))
    axes.margins(y=0.01)
    axes.minorticks_off()
    axes.tick_params(labelsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "figures" / "speed.png", dpi=110)


if __name__ == "__main__":
    draw()
