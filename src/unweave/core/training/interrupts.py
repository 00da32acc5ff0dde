"""Ctrl-C and SIGTERM: finish the step, save, and only then exit."""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any

import torch
from accelerate import Accelerator
from transformers import TrainerCallback, TrainerControl

SIGNALS = (signal.SIGINT, signal.SIGTERM)
POLL_STEPS = 5  # ranks must agree on when to stop, and asking makes each wait for its device


class Interrupts(TrainerCallback):
    def __init__(self, accelerator: Accelerator) -> None:
        self.accelerator, self.received, self.agreed = accelerator, 0, 0

    @contextlib.contextmanager
    def caught(self) -> Iterator[None]:
        """Only the main thread can catch signals."""
        self.received = self.agreed = 0
        catchable = SIGNALS if threading.current_thread() is threading.main_thread() else ()
        earlier = {number: signal.signal(number, self._note) for number in catchable}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if self.received and self.accelerator.num_processes == 1:  # it came during the last save
            self._exit(self.received)

    def _note(self, number: int, frame: Any) -> None:
        """A launcher may pass on the signal that a rank already has, so only a lone process stops at a second."""
        if self.received and number == signal.SIGINT and self.accelerator.num_processes == 1:
            raise KeyboardInterrupt
        self.received = number

    def on_step_end(self, args: Any, state: Any, control: TrainerControl, **kwargs: Any) -> None:
        if self.accelerator.num_processes == 1:
            self.agreed = self.received
        elif state.global_step % POLL_STEPS == 0:
            self.agreed = int(self.accelerator.gather(torch.tensor([self.received], device=args.device)).max())
        if self.agreed:
            control.should_save, control.should_evaluate = True, False

    def on_save(self, args: Any, state: Any, control: TrainerControl, **kwargs: Any) -> None:
        if self.agreed:
            self.accelerator.wait_for_everyone()
            print(f"\nStopped, and saved step {state.global_step} in {args.output_dir}.", file=sys.stderr)
            self._exit(self.agreed)

    def _exit(self, number: int) -> None:
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
