"""Draws what the traces of cache.py gave: tokens computed above, and time to first token below."""

import statistics
from pathlib import Path
from typing import Any

from plots import BLUE, ORANGE, new_figure, save

SIDES = (("ours", "Reprise", BLUE, -0.19), ("peer", "llama-server", ORANGE, 0.19))


def draw(results: dict[tuple[str, str], Any], path: Path) -> None:
    models, traces = (list(dict.fromkeys(names)) for names in zip(*results, strict=True))
    figure = new_figure(8.4, 4.4)
    grid = figure.subplots(2, len(models), sharex=True, sharey="row", squeeze=False)
    for model, tokens, latency in zip(models, *grid, strict=True):
        row = [results[model, trace] for trace in traces]
        for side, label, colour, offset in SIDES:
            places, answers = [index + offset for index in range(len(row))], [each[side]["answers"] for each in row]
            computed = [sum(answer["computed"] for answer in trace) for trace in answers]
            waits = [statistics.mean(answer["first_token_ms"] for answer in trace) for trace in answers]
            over_ideal = [f"{count / sum(each['ideal']):.2f}x" for count, each in zip(computed, row, strict=True)]
            bars = tokens.bar(places, computed, 0.36, color=colour, label=label)
            tokens.bar_label(bars, over_ideal, fontsize=7, padding=2)
            latency.bar_label(latency.bar(places, waits, 0.36, color=colour), fmt="%.0f", fontsize=7, padding=2)
        starts, ends = ([index + edge for index in range(len(row))] for edge in (-0.42, 0.42))
        ideals = [sum(each["ideal"]) for each in row]
        tokens.hlines(ideals, starts, ends, "black", linewidth=1, label="ideal: tokens that no earlier request held")
        tokens.set_title(model)
        latency.set_xticks(range(len(traces)), traces)
    for axes in grid.flat:
        axes.margins(y=0.12)
    grid[0][0].set_ylabel("Prompt tokens computed")
    grid[1][0].set_ylabel("Mean time to first token, ms")
    save(figure, path, *grid[0][0].get_legend_handles_labels())
