import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from unweave.core.fast.attention import attention
from unweave.core.subject import head as module


@given(
    st.integers(1, 700),
    st.booleans(),
    st.sampled_from([1.0, 0.25]),
    st.sampled_from([None, 3.0]),
    st.sampled_from([1.0, 100.0]),
)
def test_losses_match_the_plain_formulas(vocab, bias, scale, cap, size):
    torch.manual_seed(vocab)
    head = module.Head(torch.nn.Linear(8, vocab, bias=bias).requires_grad_(False), scale, cap)
    h0, h, labels = (
        size * torch.randn(2, 3, 8),
        (size * torch.randn(2, 3, 8)).requires_grad_(),
        torch.randint(vocab, (2, 3)),
    )
    p, q = head.logits(h0).log_softmax(-1), head.logits(h).log_softmax(-1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "CPU_CHUNK", 1)
        found = head.divergence(head.target(h0), h), head.cross_entropy(h, labels)
    for ours, plain in zip(found, ((p.exp() * (p - q)).sum(-1), -q.gather(-1, labels[..., None])[..., 0]), strict=True):
        assert_close(ours, plain, rtol=1e-4, atol=1e-5 * size)
        slopes = (torch.autograd.grad(loss.sum(), h, retain_graph=True) for loss in (ours, plain))
        assert_close(*slopes, rtol=1e-3, atol=1e-4)


@given(st.integers(1, 3), st.integers(1, 3), st.integers(1, 9), st.sampled_from(["causal", "mask", "all"]))
def test_cpu_attention_matches_pytorchs(groups, sharing, length, kind):
    torch.manual_seed(length)
    q, k, v = (torch.randn(2, heads, length, 8).bfloat16() for heads in (groups * sharing, groups, groups))
    visible = (torch.rand(2, 1, length, length) < 0.5) | torch.eye(length).bool() if kind == "mask" else None
    expected = torch.nn.functional.scaled_dot_product_attention(
        q.float(), k.float(), v.float(), visible, is_causal=kind == "causal", scale=0.3, enable_gqa=True
    )
    assert_close(attention(q, k, v, visible, kind == "causal", 0.3).float(), expected, rtol=0, atol=0.04)


@given(st.integers(1, 5000), st.integers(256, 3000), st.booleans())
def test_chunks_cover_the_vocabulary_and_suit_a_gpu(vocabulary, rows, aligned):
    edges = module._chunk_edges(vocabulary, rows, aligned)
    sizes = torch.tensor(edges).diff()
    assert edges[0] == 0 and edges[-1] == vocabulary and 0 < sizes.min() <= sizes.max() <= rows
    assert not aligned or all(size % 8 == 0 or size < 8 for size in sizes)
