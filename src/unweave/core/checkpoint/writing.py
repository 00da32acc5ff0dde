"""Writing a model's checkpoint: its own weights, its run, labels, a card, and a tokenizer if it needs one."""

import shutil
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from transformers.utils import SAFE_WEIGHTS_NAME

from unweave.core.checkpoint import storage
from unweave.core.checkpoint.cards import CARD_NAME, is_users, write_card
from unweave.core.checkpoint.configuration import UnweaveConfig
from unweave.core.checkpoint.units import weights_digest
from unweave.core.run import RUN_NAME, Run
from unweave.core.subject.loading import tokenizer_digest


def _stored(weights: dict[str, Tensor], dtype: torch.dtype) -> dict[str, Tensor]:
    return {
        name: (tensor.to(dtype) if isinstance(tensor, nn.Parameter) else tensor).detach().contiguous()
        for name, tensor in weights.items()
    }


def write(model: Any, folder: Path, config: UnweaveConfig, run: Run, dtype: Any, name: str, examples: bool) -> None:
    own = model.own_weights()
    if dtype is None:
        lossless = all((own[key] == w).all() for key, w in _stored(own, model.stored_dtype).items())
        dtype = model.stored_dtype if lossless else torch.float32
    dtype = getattr(torch, dtype) if isinstance(dtype, str) else dtype
    tensors = _stored(own, dtype)
    if broken := [key for key, tensor in tensors.items() if not tensor.isfinite().all()]:
        raise FloatingPointError(f"Nothing was saved, because {broken[0]} is not finite.")
    existing = folder / "config.json"
    if existing.exists() and (kind := storage.read_json(existing).get("model_type")) != config.model_type:
        raise FileExistsError(f"{folder} holds another model ({kind}). Save to a new folder.")
    model.drop_stale_units()
    config.architectures = [type(model).__name__]
    config.own_tokenizer = tokenizer_digest(model.tokenizer) not in (None, model.stock_tokenizer)
    with storage.drafting(folder) as draft:
        if config.own_tokenizer:
            storage.save_tokenizer(model.tokenizer, draft)
        save_file(tensors, draft / SAFE_WEIGHTS_NAME, metadata={"format": "pt"})
        (draft / RUN_NAME).write_text(run.to_json(), encoding="utf-8")
        shutil.copymode(draft / RUN_NAME, draft / SAFE_WEIGHTS_NAME)  # safetensors makes it private
        if model.units:
            model.units.save(draft, weights_digest(_stored(model.unit_weights(), dtype)), examples)
        write_card(draft, model, config, run, name)
        if is_users(folder / CARD_NAME):
            (draft / CARD_NAME).unlink()
        config.save_pretrained(draft)
