"""One pass over a corpus that keeps, for every unit, its firing count and a fixed number of windows.

Those are its strongest windows, and a uniform sample of all in which it fires, which sorted by strength gives its
quantiles. One more sample, of all windows, supplies the ones in which a unit is silent.
"""

import functools
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from unweave.core.checkpoint.modeling import UnweaveModel
from unweave.core.checkpoint.unit import Excerpt
from unweave.core.data.chat import ChatFormat
from unweave.interpret.firings import LENGTH, Firings

TOP, SAMPLED, POOL = 6, 24, 256
SHOWN_TOP, SHOWN_SAMPLED = 3, 3  # examples that a unit keeps, and that its label is written from
LEAST_FIRINGS = 3
FAINT = 0.05  # of a peak


class Window(NamedTuple):
    ids: tuple[int, ...]
    activations: tuple[float, ...]


class _Best:
    """For each unit, the `size` windows with the highest keys so far."""

    def __init__(self, units: int, size: int, length: int) -> None:
        self.keys, self.floor = torch.full((units, size), -torch.inf), torch.full((units,), -torch.inf)
        self.ids = torch.zeros(units, size, length, dtype=torch.int32)
        self.activations = torch.zeros(units, size, length)

    def offer(self, units: Int[Tensor, " n"], keys: Tensor, ids: Tensor, activations: Float[Tensor, "n seq"]) -> None:
        better = keys > self.floor[units]
        units = units[better]
        slots = self.keys[units].argmin(1)
        self.keys[units, slots], self.activations[units, slots] = keys[better], activations[better]
        self.ids[units, slots] = ids.int()
        self.floor[units] = self.keys[units].amin(1)

    def windows(self, unit: int) -> list[Window]:
        """Strongest first."""
        rows = zip(self.keys[unit].tolist(), self.ids[unit].tolist(), self.activations[unit].tolist(), strict=True)
        windows = (Window(tuple(ids), tuple(values)) for key, ids, values in rows if key > -torch.inf)
        return sorted(windows, key=lambda window: -max(window.activations))


class Harvest:
    def __init__(self, model: UnweaveModel, length: int = LENGTH, seed: int = 0) -> None:
        self.model, self.length, self.generator = model, length, torch.Generator().manual_seed(seed)
        self.names = model.unit_names()
        self._pieces = functools.lru_cache(2**13)(lambda ids: pieces_of(model.chat, Window(ids, ())))
        total = len(self.names)
        self.tokens, self.windows, self.counts = 0, 0, torch.zeros(total, dtype=torch.long)
        self.top, self.sampled = _Best(total, TOP, length), _Best(total, SAMPLED, length)
        self.pool, self.pool_silent = torch.zeros(POOL, length, dtype=torch.long), torch.zeros(POOL, total).bool()

    def add(self, firings: Firings) -> None:
        header = firings.ids.shape[1] - self.length
        self.tokens += int(firings.usable.sum())
        self.counts += firings.units.bincount(minlength=len(self.counts))
        for row, ids in enumerate(firings.ids[:, header:]):
            own = firings.rows == row
            self._add(ids, firings.positions[own] - header, firings.units[own], firings.values[own])

    def _add(self, ids: Tensor, positions: Tensor, units: Tensor, values: Tensor) -> None:
        units, place = units.unique(return_inverse=True)
        activations = torch.zeros(len(units), self.length).index_put_((place, positions), values)
        self.top.offer(units, activations.amax(1), ids, activations)
        self.sampled.offer(units, torch.rand(len(units), generator=self.generator), ids, activations)
        self.windows += 1
        slot = (
            self.windows - 1 if self.windows <= POOL else int(torch.randint(self.windows, (), generator=self.generator))
        )
        if slot < POOL:
            self.pool[slot], self.pool_silent[slot] = ids, True
            self.pool_silent[slot, units] = False

    def examples(self, index: int) -> tuple[list[Window], list[Window]]:
        """Windows to show, the strongest and then across the quantiles, and the others, to test a label on."""
        top = list({window.ids: window for window in self.top.windows(index)}.values())[:SHOWN_TOP]
        sampled = {window.ids: window for window in self.sampled.windows(index)}
        for window in top:
            sampled.pop(window.ids, None)
        rest = list(sampled.values())
        shown = spread(rest, SHOWN_SAMPLED)
        return top + shown, [window for window in rest if window not in shown]

    def silent(self, index: int) -> list[Window]:
        """Windows in which the unit never fires."""
        rows = dict.fromkeys(map(tuple, self.pool[self.pool_silent[:, index]].tolist()))
        return [Window(ids, (0.0,) * self.length) for ids in rows]

    def live(self) -> list[int]:
        """The units that fired a few times, and not only faintly beside the others."""
        peaks, fired = self.top.keys.amax(1), self.counts >= LEAST_FIRINGS
        return (fired & (peaks >= FAINT * peaks[fired].median())).nonzero()[:, 0].tolist()

    def excerpts(self, index: int) -> list[Excerpt]:
        """The windows to show, less those in which the unit barely fires. The first holds its peak."""
        shown = self.examples(index)[0]
        floor = FAINT * max(shown[0].activations)
        return [
            Excerpt(self._pieces(window.ids), [float(f"{value:.3g}") if value else 0.0 for value in window.activations])
            for window in shown
            if max(window.activations) >= floor
        ]


def spread(windows: list[Window], count: int) -> list[Window]:
    """Up to `count` of them, one from the middle of each equal stretch."""
    count = min(count, len(windows))
    return [windows[(2 * i + 1) * len(windows) // (2 * count)] for i in range(count)]


def pieces_of(chat: ChatFormat, window: Window) -> list[str]:
    """Each token's text, without the broken characters at which a window may start or end."""
    return [piece.replace("\ufffd", "") for piece in chat.pieces(window.ids)]


def peak_position(window: Window) -> int:
    return window.activations.index(max(window.activations))
