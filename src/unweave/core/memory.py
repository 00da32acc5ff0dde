"""Refusing sizes that can't fit, before anything is allocated."""

import psutil
import torch


def check_memory(size: float, what: str, advice: str, device: torch.device | None = None) -> None:
    """`size` is in bytes, and a lower bound."""
    on_gpu = device is not None and device.type == "cuda"
    total = torch.cuda.get_device_properties(device).total_memory if on_gpu else psutil.virtual_memory().total
    if size > total:
        raise ValueError(
            f"{what} would take at least {size / 1e9:,.0f} GB, and there are {total / 1e9:,.0f} GB. {advice}"
        )


def reserve(parameters: int, stored: int | None, advice: str) -> None:
    """Call this before making so many float32 parameters. A checkpoint can't claim more than it has `stored`."""
    if stored is not None and parameters > stored:
        raise ValueError(f"The checkpoint's config needs {parameters:,} parameters, and its file holds {stored:,}.")
    check_memory(4 * parameters, f"{parameters:,} parameters", advice)
