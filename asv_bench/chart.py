"""Draws the `first` rows of side_by_side.py: python asv_bench/chart.py ROWS.jsonl VOCABULARY CHART.svg"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt


def main(rows_file: str, vocabulary: str, chart: str) -> None:
    rows = map(json.loads, Path(rows_file).read_text().splitlines())
    chosen = [row for row in rows if (row["job"], row["vocabulary"]) == ("first", vocabulary)]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "fastbpe", "font.size": 9})
    figure, panels = plt.subplots(
        1, len(chosen), figsize=(2.6 * len(chosen), 2.2), sharex=True, squeeze=False
    )
    for panel, row in zip(panels[0], chosen, strict=True):
        speeds = {name: speed for name, speed in row["figures"].items() if speed and name not in row["wrong"]}
        names = sorted(speeds, key=speeds.__getitem__)
        colours = ["#d9480f" if name == "fastbpe" else "#adb5bd" for name in names]
        panel.bar_label(
            panel.barh(names, [speeds[name] for name in names], color=colours), fmt="%.0f", padding=2
        )
        panel.set_title(row["text"], loc="left", fontweight="bold", parse_math=False)
        panel.spines[:].set_visible(False)
        panel.tick_params(length=0, labelbottom=False)
        panel.margins(x=0.15)
    figure.suptitle(f"MB/s on unseen text, {vocabulary}", x=0.01, ha="left")
    figure.tight_layout()
    figure.savefig(chart, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
