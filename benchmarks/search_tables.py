"""Replays AdaptiveSearch on tables of real scores, and plots its regret beside recorded peers.

Run it with `python -m benchmarks.search_tables FOLDER --plot docs/images/search.svg`.

In each `.npz` file of the folder, `space` is a JSON list of axes (`name`, `values`, `ordered`), and
`scores[configuration, question]` is 255 times the score, with configurations in row-major order.
`peers.json` holds mean regrets by table, then peer, then number of calls.
"""

import argparse
import json
import math
from pathlib import Path

import numpy as np

from benchmarks.search_simulator import scoring, simulate, winner
from tunarag import AdaptiveSearch, Categorical, IntegerRange, SearchSpace
from tunarag.contracts import SearchContext

Curve = dict[int, float]

PEERS = {
    "random": ("random, all questions", "#888888"),
    "tpe": ("TPE, all questions", "#b07aa1"),
    "tpe-halving-300": ("TPE with halving, 300 questions", "#e08a1e"),
    "gp-100": ("Optuna GP, 100 questions", "#3a9a4a"),
    "gp-200": ("Optuna GP, 200 questions", "#3d7dc4"),
}
CALLS, REGRETS = (500, 128_000), (0.005, 0.2)
LEFT, RIGHT, TOP, BOTTOM = 62, 620, 14, 300


def regret(path: Path, budget: int, seed: int) -> float:
    with np.load(path) as table:
        scores, axes = table["scores"] / 255, json.loads(str(table["space"]))
    shape, rng = [len(axis["values"]) for axis in axes], np.random.default_rng(seed)
    # Shuffled text labels, so that an unordered axis gives no hint of order.
    parameters = {
        axis["name"]: IntegerRange(0, size - 1)
        if axis["ordered"]
        else Categorical([str(level) for level in rng.permutation(size)])
        for axis, size in zip(axes, shape, strict=True)
    }
    scores = scores.reshape(*shape, -1)
    search = AdaptiveSearch(SearchSpace(parameters))
    context = SearchContext(scores.shape[-1], 32, seed, budget)
    search.start(context)
    for _ in simulate(search, context, scoring(lambda p, example: scores[*map(int, p.values()), example])):
        pass
    means = scores.mean(axis=-1)
    return float(means.max() - means[*map(int, winner(search).parameters.values())])


def peer_curves(folder: Path) -> dict[tuple[str, str], Curve]:
    tables = list(json.loads((folder / "peers.json").read_text()).values())
    return {
        style: {
            int(calls): float(np.mean([table[peer][calls] for table in tables])) for calls in tables[0][peer]
        }
        for peer, style in PEERS.items()
    }


def plot(curves: dict[tuple[str, str], Curve]) -> str:
    """An SVG with log axes. Curves are keyed by label and colour."""

    def x(calls: float) -> int:
        return round(LEFT + (RIGHT - LEFT) * math.log(calls / CALLS[0], CALLS[1] / CALLS[0]))

    def y(value: float) -> int:
        return round(BOTTOM + (TOP - BOTTOM) * math.log(value / REGRETS[0], REGRETS[1] / REGRETS[0]))

    def text(left: int, top: int, words: object, anchor: str = "middle", colour: str = "#333") -> str:
        return f'<text x="{left}" y="{top}" text-anchor="{anchor}" fill="{colour}">{words}</text>'

    parts = ['<rect width="650" height="345" fill="white"/>', text(340, 336, "pipeline calls")]
    parts.append(f'<g transform="rotate(-90)">{text(-157, 16, "mean regret (lower is better)")}</g>')
    for calls in (CALLS[0] * 2**step for step in range(9)):
        parts += [f'<path d="M{x(calls)} {TOP}V{BOTTOM}" stroke="#eee"/>', text(x(calls), 317, f"{calls:,}")]
    for value in 0.005, 0.01, 0.02, 0.05, 0.1, 0.2:
        parts += [
            f'<path d="M{LEFT} {y(value)}H{RIGHT}" stroke="#eee"/>',
            text(56, y(value) + 4, value, "end"),
        ]
    for row, ((label, colour), curve) in enumerate(curves.items()):
        points = " ".join(f"{x(calls)},{y(value)}" for calls, value in curve.items())
        width = 3.5 if label == AdaptiveSearch.__name__ else 1.5
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="{width}"/>')
        parts.append(text(RIGHT - 6, 32 + 16 * row, label, "end", colour))
    head = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 650 345" style="font: 12px sans-serif">'
    return "\n".join([head, *parts, "</svg>\n"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--budgets", type=int, nargs="+", default=[500, 1000, 2000, 4000])
    parser.add_argument("--seeds", type=int, default=12)
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    ours: Curve = {}
    for budget in arguments.budgets:
        paths = sorted(arguments.folder.glob("*.npz"))
        runs = [regret(path, budget, seed) for path in paths for seed in range(arguments.seeds)]
        ours[budget] = float(np.mean(runs))
        print(
            f"{budget} calls: regret {ours[budget]:.4f} ± {np.std(runs) / len(runs) ** 0.5:.4f}", flush=True
        )
    if arguments.plot:
        arguments.plot.write_text(
            plot({**peer_curves(arguments.folder), ("AdaptiveSearch", "#d0342c"): ours})
        )
