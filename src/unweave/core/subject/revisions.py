"""Which commit of a Hub repository a subject was loaded from."""

from collections.abc import Iterator
from pathlib import Path

import torch
from huggingface_hub import constants, try_to_load_from_cache
from safetensors import safe_open
from torch import Tensor, nn

from unweave.core.subject.fingerprint import fingerprint, fingerprint_of, matching


def loaded_revision(name: str, revision: str | None, cache_dir: str | None, model: nn.Module | None) -> str | None:
    """The commit that `revision` stood for. A `model` that the user loaded doesn't say, so its weights must."""
    cached = (
        try_to_load_from_cache(name, file, cache_dir, revision) for file in ("config.json", "adapter_config.json")
    )
    commit = next((Path(file).parent.name for file in cached if isinstance(file, str)), revision)
    if model is None or revision is not None:
        return commit
    repository = Path(cache_dir or constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}")
    snapshots = [folder for folder in sorted(repository.glob("snapshots/*")) if _weight_files(folder)]
    if len(snapshots) < 2:
        return snapshots[0].name if snapshots else commit
    own = fingerprint(model)
    shared = {folder.name: matching(own, fingerprint_of(_tensors(folder))).any(1).sum() for folder in snapshots}
    return max(shared, key=lambda candidate: (shared[candidate], candidate == commit))


def _weight_files(snapshot: Path) -> list[Path]:
    return sorted(snapshot.glob("*.safetensors")) or sorted(snapshot.glob("pytorch_model*.bin"))


def _tensors(snapshot: Path) -> Iterator[Tensor]:
    for file in _weight_files(snapshot):
        if file.suffix == ".bin":
            yield from torch.load(file, "cpu", weights_only=True, mmap=True).values()
        else:
            with safe_open(file, "pt") as tensors:
                yield from map(tensors.get_tensor, tensors.keys())
