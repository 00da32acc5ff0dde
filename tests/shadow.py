"""Checking each step of a trainer against a literal implementation."""

import pytest
import torch
import transformers

import tiny
from literal import LiteralVPD


class Shadow(transformers.TrainerCallback):
    """Runs the literal implementation on each step's weights, batch and random numbers."""

    def __init__(self, trainer, make_literal, tolerance):
        self.tolerance = tolerance
        self.trainer, self.make_literal, self.checked = trainer, make_literal, []
        trainer.add_callback(self)

    def on_train_begin(self, args, state, control, **kwargs):
        self.literal = self.make_literal()
        self.batches = self.trainer.corpus.batches(args.per_device_train_batch_size, args.seed)
        if isinstance(self.literal, LiteralVPD):
            self.batches = (batch["input_ids"] for batch in self.trainer.batches())
            self.literal.fishers = self.trainer.objective.fishers

    def on_step_begin(self, args, state, control, model, **kwargs):
        for name, weight in self.literal.weights.items():
            weight.data.copy_(model.own_weights()[name])
            weight.grad = None
        if steering := getattr(self.trainer, "steering", None):
            self.literal.sparsity_scale = float(steering.scale)
        with torch.random.fork_rng():
            step = [state.global_step] if isinstance(self.literal, LiteralVPD) else []
            self.losses = self.literal.backward(next(self.batches).to(args.device), args, *step)

    def on_pre_optimizer_step(self, args, state, control, model, **kwargs):
        expected = {name: weight.grad for name, weight in self.literal.weights.items()}
        tiny.assert_alike({name: model.own_weights()[name].grad for name in expected}, expected, self.tolerance)

    def on_log(self, args, state, control, logs, **kwargs):
        if "loss" in logs:
            found = {name.removesuffix("_loss"): value for name, value in logs.items() if name.endswith("_loss")}
            assert found == pytest.approx({name: loss.item() for name, loss in self.losses.items()}, rel=1e-4, abs=1e-7)
            self.checked.append(found)


def shadowed(model, make_literal, folder, tolerance=1e-3, **settings):
    trainer = tiny.trainer(model, folder, **settings | {"logging_steps": 1, "max_grad_norm": 0.0})
    shadow = Shadow(trainer, make_literal, tolerance)
    trainer.train()
    assert len(shadow.checked) == 3
    return shadow
