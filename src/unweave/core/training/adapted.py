"""Where unweave's trainers differ from transformers' in placing, clipping, saving, loading and pushing.

Most of that has no public hook. Every private method of `Trainer` that unweave overrides is in this file, and is
checked at import.
"""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Trainer
from transformers.trainer import OPTIMIZER_NAME, SCHEDULER_NAME
from transformers.utils import SAFE_WEIGHTS_NAME

from unweave.core.checkpoint.storage import load_into, read_run
from unweave.core.run import RUN_NAME
from unweave.core.training.resume import saving


def overriding[Method: Callable[..., Any]](method: Method) -> Method:
    """If transformers renamed the method, ours would silently stop being called."""
    if not hasattr(Trainer, method.__name__):
        raise ImportError(f"unweave needs Trainer.{method.__name__}, which this version of transformers lacks.")
    return method


class AdaptedTrainer(Trainer):
    # What a subclass may provide.

    def clipped_weights(self) -> Iterable[Tensor]:
        return self.model.parameters()

    def before_saving(self) -> None: ...

    def save_extra_state(self, checkpoint: Path) -> None:
        """Whatever else a resume needs. Every rank calls this."""

    def load_extra_state(self, checkpoint: Path) -> None: ...

    # Placing and clipping.

    @overriding
    def _move_model_to_device(self, model: Any, device: torch.device) -> None:
        """A subject that was quantised or spread over devices stays where it was loaded."""
        if not any(getattr(model.subject.net, name, None) for name in ("hf_device_map", "is_quantized")):
            super()._move_model_to_device(model, device)

    @overriding
    def _build_accelerator_args(self, **kwargs: Any) -> dict[str, Any]:
        return {**super()._build_accelerator_args(**kwargs), "dynamo_plugin": None, "dynamo_backend": "no"}

    @overriding
    def _clip_grad_norm(self, model: nn.Module) -> Tensor:
        return self.accelerator.clip_grad_norm_(list(self.clipped_weights()), self.args.max_grad_norm)

    # Saving.

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        if self.args.should_save:
            self.model.save_pretrained(output_dir or self.args.output_dir)
        if self.args.push_to_hub and not _internal_call:
            self.push_to_hub("Model save")

    @overriding
    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        self.before_saving()
        with saving(Path(self.args.output_dir, f"checkpoint-{self.state.global_step}"), self.args.should_save):
            super()._save_checkpoint(*args, **kwargs)

    @overriding
    def _save_rng_state(self, output_dir: str) -> None:
        super()._save_rng_state(output_dir)
        self.save_extra_state(Path(output_dir))
        self.accelerator.wait_for_everyone()  # the state file comes next, and marks the checkpoint whole

    # Loading.

    @overriding
    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        """transformers 5.17 can't load these on several CPU ranks."""
        if checkpoint:
            for part, name in ((self.optimizer, OPTIMIZER_NAME), (self.lr_scheduler, SCHEDULER_NAME)):
                part.load_state_dict(torch.load(Path(checkpoint, name), "cpu", weights_only=True))
            self.load_extra_state(Path(checkpoint))

    @overriding
    def _load_from_checkpoint(self, checkpoint: str, model: Any = None) -> None:
        load_into(self.model.own_weights(), Path(checkpoint, SAFE_WEIGHTS_NAME))

    @overriding
    def _load_best_model(self) -> None:
        self._load_from_checkpoint(self.state.best_model_checkpoint)
        self.model.run = read_run(Path(self.state.best_model_checkpoint, RUN_NAME))

    # Pushing.

    def push_to_hub(self, commit_message: str | None = "End of training", **kwargs: Any) -> Any:
        """Upload the model alone: transformers would add a pickle, and replace the card."""
        args = self.args
        if not self.is_world_process_zero():
            return None
        options = {"token": args.hub_token, "private": args.hub_private_repo, "revision": args.hub_revision}
        repo_id = args.hub_model_id or Path(args.output_dir).resolve().name
        return self.model.push_to_hub(repo_id, commit_message=commit_message, **options | kwargs)

    @overriding
    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        if self.args.hub_strategy != "end":
            self.push_to_hub(f"Training in progress, step {self.state.global_step}")
