"""What both methods promise, on every architecture."""

import copy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

from unweave.core.subject.generation import Prefill, pad

import tiny

every_architecture = pytest.mark.parametrize("kind", tiny.ARCHITECTURES)
IDS = torch.randint(5, tiny.VOCAB, (2, 9), generator=torch.Generator().manual_seed(0))
TEXTS = ["apple river", "the tiger sees a silver candle near the winter garden"]


@torch.no_grad()
def outputs(model):
    if hasattr(model, "explain"):
        result = model.explain(TEXTS[1], "Which?", choices=["apple", "river stone"])
        return torch.tensor([*result.probabilities.values(), result.concepts[0].concepts[0].strength])
    return model(IDS, masks=model.importances(IDS)).logits


def test_round_trip_in_a_new_process(tmp_path):
    expected = {}
    for kind in tiny.ARCHITECTURES:
        tiny.subject(kind).save_pretrained(tmp_path / kind)
        tiny.tokenizer().save_pretrained(tmp_path / kind)
        for make in (tiny.pcd, tiny.vpd):
            model = type(make()).from_subject(tmp_path / kind)
            tiny.perturb(model.own_weights().values())
            model.save_pretrained(folder := tmp_path / f"{kind}-{make.__name__}")
            expected[str(folder)] = ({name: w.detach() for name, w in model.own_weights().items()}, outputs(model))
    torch.save(expected, tmp_path / "expected.pt")
    script = """
import sys, torch, transformers, test_contract
for folder, expected in torch.load(sys.argv[1]).items():
    model = transformers.AutoModel.from_pretrained(folder)
    assert not any(tensor.is_meta for tensor in (*model.parameters(), *model.buffers()))
    torch.testing.assert_close((model.own_weights(), test_contract.outputs(model)), expected, rtol=0, atol=0)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "expected.pt"], check=True, cwd=Path(__file__).parent)


@every_architecture
def test_subject_is_unchanged_shared_and_absent_from_the_file(kind, make, tmp_path):
    subject = tiny.subject(kind)
    before, logits, layout = copy.deepcopy(subject.state_dict()), subject(IDS).logits, repr(subject)
    model = make(subject)
    start = {name: weight.detach().clone() for name, weight in model.own_weights().items()}
    tiny.trainer(model, tmp_path, bf16=True).train()
    model.save_pretrained(tmp_path)

    assert repr(subject) == layout and all(weight.requires_grad for weight in subject.parameters())
    assert_close(subject.state_dict(), before, rtol=0, atol=0)
    assert_close(model.subject.net(IDS).logits, logits, rtol=0, atol=0)
    pieces = [f".{name}.layer." for name in getattr(model, "pieces", ())]  # a split matrix's rows are copies
    shared = [weight for name, weight in model.named_parameters() if not any(piece in name for piece in pieces)]
    frozen = {weight.data_ptr() for weight in shared if not weight.requires_grad}
    assert frozen == {weight.data_ptr() for weight in subject.parameters()}
    saved = load_file(tmp_path / "model.safetensors")
    assert not any(torch.equal(a, b) for a in saved.values() for b in before.values())
    for name, weight in model.own_weights().items():
        assert not weight.requires_grad or not torch.equal(saved[name], start[name]), f"{name} did not train"


@every_architecture
@pytest.mark.parametrize("init", ["exact", "random"])
def test_all_ones_give_the_subjects_logits(kind, init):
    subject = tiny.subject(kind)
    model, expected = tiny.vpd(subject, init=init), subject(IDS).logits
    ones = {name: torch.ones_like(g) for name, g in model.importances(IDS).items()}
    assert_close(model(IDS).logits, expected)
    with_delta = model(IDS, ones, {name: torch.ones(IDS.shape) for name in ones}).logits
    assert_close(with_delta, expected, rtol=1e-4, atol=1e-4)
    assert torch.allclose(model(IDS, ones).logits, expected, atol=1e-4) == (init == "exact")


@every_architecture
@pytest.mark.parametrize("side", ["left", "right"])
def test_vpd_is_the_same_alone_and_padded(kind, side):
    model, rows = tiny.vpd(tiny.subject(kind)), [IDS[0, :4].tolist(), IDS[1].tolist()]
    ids, mask = pad(rows, side)
    g = model.importances(ids, mask)
    logits = model(ids, g, attention_mask=mask).logits
    for i, row in enumerate(rows):
        alone = model.importances(torch.tensor([row]))
        assert_close({name: g[name][i, mask[i]][None] for name in g}, alone, rtol=1e-4, atol=1e-4)
        assert_close(logits[i, mask[i]], model(torch.tensor([row]), alone).logits[0], rtol=1e-4, atol=1e-4)


@every_architecture
def test_pcd_is_the_same_alone_and_padded(kind):
    model = tiny.pcd(tiny.subject(kind), write_layer=1)
    for choices in (None, ["apple", "river stone cloud"]):
        together = model.explain(TEXTS, ["Which of them?", "Why?"], choices, max_new_tokens=5)
        for text, question, batched in zip(TEXTS, ["Which of them?", "Why?"], together, strict=True):
            alone = model.explain(text, question, choices, max_new_tokens=5)
            assert alone.answer == batched.answer
            assert alone.probabilities == (choices and pytest.approx(batched.probabilities, rel=1e-3))
            for a, b in zip(alone.concepts, batched.concepts, strict=True):
                assert {c.id: c.strength for c in a.concepts} == pytest.approx(
                    {c.id: c.strength for c in b.concepts}, abs=1e-4
                )


@every_architecture
@torch.no_grad()
def test_reading_and_writing_the_residual_stream(kind):
    subject = tiny.subject(kind)
    expected = subject(IDS, output_hidden_states=True)
    for layer in (0, 1):
        model = tiny.pcd(subject, trained=False, read_layer=layer, write_layer=layer)
        assert_close(model.subject.residual(layer, IDS), expected.hidden_states[layer])
        # Real activations, written over placeholders, bring back the real logits.
        placeholders = torch.cat([IDS[:, :1], torch.zeros_like(IDS[:, 1:])], dim=1)
        with model.writing(expected.hidden_states[layer][:, 1:], torch.ones(2, 8, dtype=torch.bool)):
            assert_close(model.decoder.head.logits(model.decoder(placeholders)), expected.logits)
    assert model.subject.residual(2, IDS).shape == (2, 9, 32)


@every_architecture
@torch.no_grad()
def test_generation_and_scoring_match_an_uncached_loop(kind):
    subject = tiny.subject(kind)
    wrapped, prompts = tiny.pcd(subject).subject, [IDS[0, :3].tolist(), IDS[1].tolist()]
    written = Prefill(wrapped, prompts).generate(5, stop=())
    scores = Prefill(wrapped, prompts).score([[new, new[:2]] for new in written])
    for prompt, new, score in zip(prompts, written, scores, strict=True):
        log_p = subject(torch.tensor([prompt + new])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
        assert log_p.argmax(-1).tolist() == new and len(new) == 5
        assert_close(score, log_p.amax(-1).cumsum(0)[[4, 1]], rtol=1e-4, atol=1e-4)
