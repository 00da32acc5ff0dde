"""Checks, on a few tokens, of everything that `Subject` assumes about a model.

They stand in for a table of architectures: a model that passes is handled correctly, and one that
fails is refused by name.
"""

import contextlib
import functools

import torch
from torch import Tensor, nn

from unweave.core.subject.distinct import allow_distinct
from unweave.core.subject.frozen import UnsupportedSubjectError
from unweave.core.subject.language_model import Subject


@torch.no_grad()
def probe(subject: Subject) -> None:
    """Measure the subject's head and residual stream, and refuse a subject that breaks an assumption."""
    try:
        fault = _fit_head(subject) or _fit_stream(subject) or _check_passes(subject)
    except (UnsupportedSubjectError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise UnsupportedSubjectError(subject.net, f"a trial pass failed with {error!r}") from error
    if fault:
        raise UnsupportedSubjectError(subject.net, fault)
    for block in subject.blocks:
        if isinstance(mlp := getattr(block, "mlp", None), nn.Module) and _is_tokenwise(subject, mlp):
            allow_distinct(mlp)


def _trial_ids(subject: Subject) -> Tensor:
    """Two rows that differ in their last two tokens."""
    places = torch.tensor([[5, 7, 9, 11], [5, 7, 13, 6]], device=subject.device)
    return places * (subject.vocab_size - 1) // 16


def _agree(subject: Subject, a: Tensor, b: Tensor) -> bool:
    exact = subject.head.layer.weight.dtype in (torch.float32, torch.float64)
    a, b = a.float(), b.to(a.device).float()
    return a.shape == b.shape and bool((a - b).norm() <= (5e-4 if exact else 0.1) * b.norm())


def _fit_head(subject: Subject) -> str | None:
    head, config = subject.head, subject.net.config.get_text_config()
    ramp = torch.linspace(-40, 40, head.layer.out_features, device=head.layer.weight.device)
    ramp[0] = 1.0
    with subject.editing_logits(lambda logits: ramp.expand(logits.shape).clone()):
        logits = subject.net(input_ids=_trial_ids(subject)[:1, :1], use_cache=False).logits[0, 0].to(ramp)
    head.cap = getattr(config, "final_logit_softcapping", None)
    head.scale = round(float(head.cap * torch.atanh(logits[0] / head.cap) if head.cap else logits[0]), 6)
    if logits.shape != ramp.shape or not torch.allclose(head.finish(ramp), logits, rtol=1e-2, atol=1e-3):
        return "it changes its logits in a way that is neither a scale nor a soft cap"
    return None


def _fit_stream(subject: Subject) -> str | None:
    """Note the shape of the residual stream at each layer, each time that one pass gets there."""
    ids = _trial_ids(subject)
    shapes: list[list[torch.Size]] = [[] for _ in range(subject.num_layers + 1)]

    def note(seen: list[torch.Size], stream: Tensor) -> Tensor:
        seen.append(stream.shape)
        return stream

    with contextlib.ExitStack() as edits:
        for layer, seen in enumerate(shapes):
            edits.enter_context(subject.editing(layer, functools.partial(note, seen)))
        subject(ids)
    if not shapes[0] or not shapes[-1]:
        return "it does not call its first and last blocks as modules"
    if any(len(seen) > 1 for seen in shapes):
        return "it runs some of its blocks more than once"
    shape = shapes[0][0]
    if shape[:-1] != ids.shape or any(seen != [shape] for seen in shapes if seen):
        return "its residual stream is not one vector for each token"
    subject.width = shape[-1]
    subject.skipped_layers = [layer for layer, seen in enumerate(shapes) if not seen]
    return None


def _check_passes(subject: Subject) -> str | None:
    ids = _trial_ids(subject)
    states = subject(ids)
    if not _agree(subject, subject.head.logits(states), subject.net(input_ids=ids).logits):
        return "its head does not reproduce its logits"
    if not _agree(subject, states[0, :2], states[1, :2]):
        return "its tokens attend to later ones"

    # Two pads and three tokens, then the fourth from the cache.
    padded = torch.cat([ids[:, 2:], ids], dim=1)
    mask, cache = (torch.arange(6) >= 2).expand(2, -1), subject.new_cache()
    stepwise = [subject(padded[:, :5], mask[:, :5], cache)[:, 2:], subject(padded[:, 5:], mask, cache)]
    if not _agree(subject, torch.cat(stepwise, dim=1), states):
        return "padding or its cache changes its output"
    return None


def _is_tokenwise(subject: Subject, mlp: nn.Module) -> bool:
    """Whether it maps one tensor to another, and each token by itself."""
    x = torch.arange(8 * subject.hidden_size).square().sin().view(2, 4, -1).to(subject.head.layer.weight.dtype)
    try:
        x = x.to(next(mlp.parameters()).device)
        return _agree(subject, mlp(x.flatten(0, 1).flip(0)[None])[0].flip(0), mlp(x).flatten(0, 1))
    except Exception:
        return False


@torch.no_grad()
def check_writable(subject: Subject) -> None:
    """Refuse a subject in which the residual stream at layer 0 does not decide what follows."""
    ids = _trial_ids(subject)
    embedded = subject.residual(0, ids)
    with subject.editing(0, lambda _: embedded.flip(0)):
        swapped = subject(ids)
    if not _agree(subject, swapped.flip(0), subject(ids)):
        raise UnsupportedSubjectError(subject.net, "its blocks read tokens from outside the residual stream")
