"""Finds parameters that never change an output, as a misspelt name does not."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tunarag.analysis.effects import value_label
from tunarag.analysis.scoring import shared
from tunarag.analysis.table import SampleTable

# A parameter that works can leave a few dozen outputs alone. In a large study, so few prove nothing.
_FEWEST_PAIRS, _PLENTY_OF_PAIRS = 10, 100


def inert_parameters(table: SampleTable, parameters: Mapping[int, Mapping[str, Any]]) -> dict[str, int]:
    """Each with the number of pairs of outputs that differ in its value and are identical."""
    ran = [trial for trial in parameters if table.digest[table.cells.get(trial, slice(0))].any()]
    ran.sort(key=lambda trial: table.cells[trial].start - table.cells[trial].stop)
    names = sorted({name for trial in ran for name in parameters[trial]})
    labels = {trial: tuple(value_label(parameters[trial].get(name)) for name in names) for trial in ran}
    found = {}
    for place, name in enumerate(names):
        alike: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for trial, values in labels.items():
            alike[values[:place] + values[place + 1 :]].append(trial)
        value = {trial: values[place] for trial, values in labels.items()}
        # Where every trial gives the same outputs, no other parameter needs to be held still.
        if pairs := _identical(table, alike.values(), value) or _identical(table, [ran], value):
            found[name] = pairs
    return found


def _identical(table: SampleTable, groups: Iterable[list[int]], value: Mapping[int, str]) -> int:
    """Compares each trial with the first of its group. Zero if any output differs, or there is too little."""
    pairs = 0
    compared: set[str] = set()
    outputs: set[int] = set()
    for first, *others in groups:
        for other in others:
            cells = table.cells[first], table.cells[other]
            places = shared(table.example[cells[0]], table.example[cells[1]])
            mine, theirs = (table.digest[rows][found] for rows, found in zip(cells, places, strict=True))
            stored = (mine != 0) & (theirs != 0)
            if (mine != theirs)[stored].any():
                return 0
            if stored.any() and value[first] != value[other]:
                pairs += int(np.count_nonzero(stored))
                compared |= {value[first], value[other]}
                outputs |= {int(mine[stored].min()), int(mine[stored].max())}
    placeholder = len(outputs) < 2
    enough = min(max(len(table.digest) // 10, _FEWEST_PAIRS), _PLENTY_OF_PAIRS)
    return 0 if placeholder or pairs < enough or 2 * len(compared) <= len(set(value.values())) else pairs
