"""Where unweave's trainers save, load and push differently from transformers'."""

from pathlib import Path
from typing import Any

import torch
from transformers import Trainer
from transformers.trainer import OPTIMIZER_NAME, SCHEDULER_NAME
from transformers.utils import SAFE_WEIGHTS_NAME

from unweave.core.checkpoint.storage import load_into
from unweave.core.training.resume import read_run, saving


class SavingTrainer(Trainer):
    def _load_from_checkpoint(self, checkpoint: str, model: Any = None) -> None:
        load_into(self.model.own_weights(), Path(checkpoint, SAFE_WEIGHTS_NAME))

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        """transformers 5.17 can't load these on several CPU ranks."""
        for part, name in ((self.optimizer, OPTIMIZER_NAME), (self.lr_scheduler, SCHEDULER_NAME)) if checkpoint else ():
            part.load_state_dict(torch.load(Path(str(checkpoint), name), "cpu", weights_only=True))

    def _load_best_model(self) -> None:
        self._load_from_checkpoint(self.state.best_model_checkpoint)
        self.model.run = read_run(Path(self.state.best_model_checkpoint))

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        with saving(Path(self.args.output_dir, f"checkpoint-{self.state.global_step}"), self.args.should_save):
            super()._save_checkpoint(*args, **kwargs)

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        if self.args.should_save:
            self.model.save_pretrained(output_dir or self.args.output_dir)

    def _save_rng_state(self, output_dir: str) -> None:
        super()._save_rng_state(output_dir)
        self.accelerator.wait_for_everyone()  # the state file comes next, and marks the checkpoint whole

    def push_to_hub(self, commit_message: str | None = "End of training", **kwargs: Any) -> Any:
        """Upload the model alone: transformers would add a pickle, and replace the card."""
        args = self.args
        if not self.is_world_process_zero():
            return None
        options = {"token": args.hub_token, "private": args.hub_private_repo, "revision": args.hub_revision}
        repo_id = args.hub_model_id or Path(args.output_dir).resolve().name
        return self.model.push_to_hub(repo_id, commit_message=commit_message, **options | kwargs)

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        if self.args.hub_strategy != "end":
            self.push_to_hub(f"Training in progress, step {self.state.global_step}")
