"""Draws what speed.py gave: a panel for each test, with our speed over each peer's beside its target."""

import statistics
from pathlib import Path
from typing import Any

from plots import BLUE, ORANGE, new_figure, save

PEERS = (("llama.cpp", BLUE, -0.2), ("ik_llama.cpp", ORANGE, 0.2))
TITLES = {"prefill": "Prefill", "decode": "Decode", "streams": "8 streams", "depth": "At depth 4,096", "start": "Start"}


def draw(rows: list[Any], path: Path) -> None:
    models = list(dict.fromkeys(f"{row.trial.shape} {row.kind}" for row in rows))
    tests = list(dict.fromkeys(row.trial.test for row in rows))
    figure = new_figure(1.6 + 1.7 * len(tests), 1 + 0.3 * len(models))
    panels = dict(zip(tests, figure.subplots(1, len(tests), sharey=True, squeeze=False)[0], strict=True))
    legend = {}
    for row in rows:
        axes = panels[row.trial.test]
        for peer, colour, offset in PEERS:
            if lead := row.leads.get(peer):
                place, ratio = models.index(f"{row.trial.shape} {row.kind}") + offset, statistics.median(lead.ratios)
                legend[f"times {peer}"] = axes.barh(place, ratio, 0.38, color=colour)
                legend["target"] = axes.vlines(lead.target, place - 0.19, place + 0.19, "black", linewidth=1.2)
                axes.text(max(ratio, lead.target), place, f" {ratio:.2f}", fontsize=7, va="center")
    for test, axes in panels.items():
        axes.set_title(TITLES[test])
        axes.axvline(1, color="grey", linewidth=0.6)
        axes.margins(x=0.2, y=0.01)
    panels[tests[0]].set_yticks(range(len(models)), models)
    panels[tests[0]].invert_yaxis()
    save(figure, path, list(legend.values()), list(legend))
