"""One pass over a corpus that keeps, for every unit, its firing count and a fixed number of windows.

Those are its strongest windows, and a uniform sample of all in which it fires, which sorted by strength gives its
quantiles. One more sample, of all windows, supplies the ones in which a unit is silent.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from unweave.core.checkpoint.modeling import UnweaveModel
from unweave.core.checkpoint.units import Excerpt, Unit
from unweave.core.data.chat import ChatFormat
from unweave.core.tables import visible

LENGTH = 32
TOP, SAMPLED, POOL = 6, 24, 256
SHOWN_TOP, SHOWN_SAMPLED = 3, 3  # examples that a unit keeps, and that its label is written from
TYPICAL = 8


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
        found = (Window(tuple(ids), tuple(values)) for key, ids, values in rows if key > -torch.inf)
        return sorted(found, key=lambda window: -max(window.activations))


class Harvest:
    """Units are numbered through all of the model's sites. Special tokens and the header count for nothing."""

    def __init__(self, model: UnweaveModel, length: int = LENGTH, seed: int = 0) -> None:
        self.model, self.length, self.generator = model, length, torch.Generator().manual_seed(seed)
        self.names = model.unit_names()
        total = len(self.names)
        self.tokens, self.windows, self.counts = 0, 0, torch.zeros(total, dtype=torch.long)
        self.top, self.sampled = _Best(total, TOP, length), _Best(total, SAMPLED, length)
        self.pool, self.pool_silent = torch.zeros(POOL, length, dtype=torch.long), torch.zeros(POOL, total).bool()

    def read(self, batches: Iterable[Int[Tensor, "batch seq"]]) -> None:
        """Each row is a header, then `length` tokens."""
        special = self.model.special_ids()
        for batch in batches:
            ids, usable = batch[:, -self.length :], ~torch.isin(batch, special)
            usable[:, : -self.length] = False
            places, values = self._firings(batch)
            kept = usable[places[:, 0], places[:, 1]] & (values > 0)
            (rows, positions, units), values = places[kept].unbind(1), values[kept]
            self.tokens += int(usable.sum())
            self.counts += units.bincount(minlength=len(self.counts))
            for row, own in enumerate(rows == torch.arange(len(ids))[:, None]):
                self._add(ids[row], positions[own] - (batch.shape[1] - self.length), units[own], values[own])

    def _firings(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        found, start, places = self.model.unit_activations(batch), 0, []
        for site, size in self.model.sizes.items():
            places.append(found[site].indices.cpu() + torch.tensor([0, 0, start]))
            start += size
        return torch.cat(places), torch.cat([found[site].values.cpu() for site in self.model.sizes])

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
        rest = [w for w in {w.ids: w for w in self.sampled.windows(index)}.values() if all(w.ids != t.ids for t in top)]
        shown = spread(rest, SHOWN_SAMPLED)
        return top + shown, [window for window in rest if window not in shown]

    def silent(self, index: int) -> list[Window]:
        """Windows in which the unit never fires."""
        rows = dict.fromkeys(map(tuple, self.pool[self.pool_silent[:, index]].tolist()))
        return [Window(ids, (0.0,) * self.length) for ids in rows]

    def units(self) -> Iterator[tuple[int, Unit]]:
        """Each unit that fired, with its number."""
        chat = self.model.chat
        for index in self.counts.nonzero()[:, 0].tolist():
            shown, others = self.examples(index)
            peak = max(shown[0].activations)
            strong = {w.ids: w for w in self.top.windows(index) + shown + others if max(w.activations) >= peak / 2}
            peaks = [_peak_text(chat, window) for window in strong.values()]
            site, id = self.names[index]
            rate = int(self.counts[index]) / self.tokens
            excerpts = [Excerpt(pieces_of(chat, w), [round(a, 2) for a in w.activations]) for w in shown]
            tokens = [token for token, _ in Counter(peaks).most_common(TYPICAL)]
            yield index, Unit(site, id, rate, peak, tokens, summarize(peaks, rate), examples=excerpts)


def spread(windows: list[Window], count: int) -> list[Window]:
    """Up to `count` of them, one from the middle of each equal stretch."""
    count = min(count, len(windows))
    return [windows[(2 * i + 1) * len(windows) // (2 * count)] for i in range(count)]


def pieces_of(chat: ChatFormat, window: Window) -> list[str]:
    """Each token's text, without the broken characters at which a window may start or end."""
    return [piece.replace("\ufffd", "") for piece in chat.pieces(window.ids)]


def peak_position(window: Window) -> int:
    return window.activations.index(max(window.activations))


def _peak_text(chat: ChatFormat, window: Window) -> str:
    """A token that holds part of a character stands for the whole character."""
    peak, pieces = peak_position(window), pieces_of(chat, window)
    return next((piece for piece in pieces[peak:] if piece), "")


def summarize(peaks: list[str], rate: float) -> str:
    """The tokens at which a unit peaks in its strong windows, as far as they are typical of it."""
    if rate > 0.5:
        return "most tokens"
    common = Counter(token.strip(" ") or "space" for token in peaks).most_common(4)
    listed = ", ".join(token if token.isalnum() else f"“{visible(token[:8])}”" for token, _ in common)
    return listed if 2 * sum(count for _, count in common) > len(peaks) else f"varied: {listed}"
