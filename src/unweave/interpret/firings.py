"""Where units fire in a batch of windows."""

import itertools
from typing import NamedTuple, Self

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from scipy import sparse
from torch import Tensor

from unweave.core.checkpoint.modeling import UnweaveModel
from unweave.core.fast.products import FastProducts

LENGTH = 32


class Firings(NamedTuple):
    """Units are numbered through all of the model's sites. Special tokens and the header count for nothing."""

    ids: Int[Tensor, "rows seq"]
    usable: Bool[Tensor, "rows seq"]
    rows: Int[Tensor, " firings"]
    positions: Int[Tensor, " firings"]
    units: Int[Tensor, " firings"]
    values: Float[Tensor, " firings"]

    @classmethod
    def of(cls, model: UnweaveModel, batch: Int[Tensor, "rows seq"], length: int = LENGTH) -> Self:
        """Each row is a header, then `length` tokens."""
        usable = ~torch.isin(batch, model.special_ids())
        usable[:, :-length] = False
        with FastProducts():
            by_site = model.unit_activations(batch)
        firsts = itertools.accumulate(model.sizes.values(), initial=0)
        sites = zip(model.sizes, firsts, strict=False)
        places = torch.cat([by_site[site].indices.cpu() + torch.tensor([0, 0, first]) for site, first in sites])
        values = torch.cat([by_site[site].values.cpu() for site in model.sizes])
        kept = usable[places[:, 0], places[:, 1]] & (values > 0)
        rows, positions, units = places[kept].unbind(1)
        return cls(batch, usable, rows, positions, units, values[kept])

    def table(self, total: int) -> tuple[sparse.csr_array, Int[Tensor, "places 2"]]:
        """[units, places], with 1 where a unit fires; and each place's token and the one before.

        A row's first token has none before it, and is left out.
        """
        counted = self.usable.clone()
        counted[:, 0] = False
        numbers, kept = counted.flatten().cumsum(0).view_as(counted) - 1, self.positions > 0
        places = self.units[kept].numpy(), numbers[self.rows, self.positions][kept].numpy()
        fires = sparse.csr_array((np.ones(len(places[0]), np.int32), places), (total, int(counted.sum())))
        return fires, torch.column_stack([self.ids[counted], self.ids.roll(1, 1)[counted]])
