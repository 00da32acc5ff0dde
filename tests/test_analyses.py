"""Attribution graphs, edits and clustering."""

import functools
import subprocess
import sys
import tracemalloc
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from torch.testing import assert_close

from unweave.core.context import variable_set
from unweave.vpd import editing
from unweave.vpd.analysis.clustering import description_length, merge_groups
from unweave.vpd.analysis.drawing import graph_svg
from unweave.vpd.analysis.edges import edge_weights
from unweave.vpd.analysis.graph import EMBEDDING, OUTPUT, Node
from unweave.vpd.attribution import attribution_graph
from unweave.vpd.layers.components import OVERRIDES

import tiny

IDS = torch.randint(5, tiny.VOCAB, (3, 4), generator=torch.Generator().manual_seed(0))


@torch.no_grad()
def activations(model, ids, held=None, embeddings=None):
    """Every a = xV, and the centred logits, from a pass in which each matrix writes `held` in place of its a."""
    found = {}

    def matrix(name, x):
        part, tokens = model.components[name], x.reshape(*ids.shape, -1)
        found[name] = tokens @ part.V
        y = (held or found)[name] @ part.U + tokens @ (part.W.T - part.V @ part.U)
        return (y if part.bias is None else y + part.bias).reshape(*x.shape[:-1], -1)

    with (
        variable_set(OVERRIDES, {name: functools.partial(matrix, name) for name in model.sizes}),
        model.masked.editing(0, embeddings or (lambda stream: stream)),
    ):
        logits = model.subject.head.logits(model.masked(ids))
    return found | {OUTPUT: logits - logits.mean(-1, keepdim=True)}


@pytest.mark.parametrize("kind", ["llama", "gpt2", "gemma2", "opt"])
def test_edges_agree_with_finite_differences(kind):
    model, ids = tiny.vpd(tiny.subject(kind, activation_function="gelu"), init="random", num_subcomponents=6), IDS[:1]
    nodes = [Node(EMBEDDING, position, 0) for position in range(4)]
    nodes += [Node(name, place, (i + place) % 6, 0.5) for i, name in enumerate(model.sizes) for place in (0, 1, 3)]
    nodes.append(Node(OUTPUT, 3, 17))
    found, base, step = edge_weights(model, ids, nodes), activations(model, ids), 0.002

    def nudged(node, factor):
        held, scales = {name: a.clone() for name, a in base.items()}, torch.ones(4, 1)
        if node.site == EMBEDDING:
            scales[node.position] = factor
        else:
            held[node.site][0, node.position, node.unit] *= factor
        after = activations(model, ids, held, lambda stream: stream * scales)
        return torch.stack([after[target.site][0, target.position, target.unit] for target in nodes[4:]])

    slopes = [n.importance * (nudged(n, 1 + step) - nudged(n, 1 - step)) / (2 * step) for n in nodes[:-1]]
    assert_close(found[4:, :-1], torch.stack(slopes, 1), rtol=1e-2, atol=5e-3)
    assert (found.abs() > 0.02).sum() > 50
    assert [n.activation for n in nodes[4:]] == pytest.approx(
        [base[n.site][0, n.position, n.unit].item() for n in nodes[4:]], abs=1e-4
    )


def test_a_graph_is_pruned_attacked_and_drawn():
    model, prompt = tiny.vpd(matrices=["layers.1"]), "<b>你🙂 apple"
    whole, pruned = (attribution_graph(model, prompt, steps=steps, sparsity=0.002) for steps in (0, 30))
    ids = model.encode(prompt, 99)
    assert whole.candidates == sum((g > 0).sum() for g in model.importances(ids).values())
    assert len(whole.nodes) == whole.candidates + ids.shape[1] + 1 > 2 * len(pruned.nodes)
    assert whole.probabilities["subject"] == pytest.approx(model(ids).logits[0, -1].softmax(0).max().item())
    gated = model(ids, model.importances(ids)).logits[0, -1].softmax(0)[whole.nodes[-1].unit]
    assert whole.probabilities["graph"] == pytest.approx(gated.item(), rel=1e-3)
    assert whole.probabilities["attacked"] < whole.probabilities["graph"]
    assert all(pruned.nodes[edge.source].position <= pruned.nodes[edge.target].position for edge in pruned.edges)
    assert all(weight.grad is None for weight in model.parameters())
    texts = [element.text or "" for element in ElementTree.fromstring(graph_svg(pruned)).iter()]
    assert prompt in "".join(texts) and "decomposition: not measured" in texts


def test_a_prompt_that_needs_no_subcomponent_has_a_graph_of_embeddings():
    model = tiny.vpd(matrices=["layers.1.mlp"], gate="mlp")
    model.gate.b_out.data.fill_(-1e3)
    assert {node.site for node in attribution_graph(model, "apple", steps=2).nodes} == {EMBEDDING, OUTPUT}


@pytest.mark.parametrize(
    ("options", "message"),
    [({"prompt": ""}, "1 to 63 tokens"), ({"prompt": "apple " * 99}, "1 to 63"), ({"token": "a b c"}, "one token")],
)
def test_bad_prompts_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        attribution_graph(tiny.vpd(), **{"prompt": "apple"} | options)


LOAD = """
import sys, torch, transformers
for folder in sys.argv[1:]:
    ids, expected = torch.load(f"{folder}/expected.pt")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    torch.testing.assert_close(model(ids).logits, expected, atol=1e-4, rtol=1e-4)
    assert transformers.AutoTokenizer.from_pretrained(folder)("apple").input_ids
assert "unweave" not in sys.modules
"""


def test_an_exported_edit_gives_the_logits_of_the_edit_in_place_without_unweave(tmp_path):
    for kind, writer in (("qwen2", "1.mlp.down_proj"), ("gpt2", "1.mlp.c_proj")):
        model = tiny.vpd(tiny.subject(kind))
        own, first = model(IDS).logits, next(iter(model.sizes))
        fires = int(model.importances(IDS)[model.find(writer, 0)].sum((0, 1)).argmax())
        edits = [editing.remove(model, first, 1), editing.scale(model, first, 2, -3.0)]
        masks = torch.ones(model.sizes[first]).index_put_((torch.tensor([1, 2]),), torch.tensor([0.0, -3.0]))
        masked = model(IDS, {first: masks}, {first: torch.ones(())}).logits
        assert_close(editing.edited_logits(model, edits, IDS), masked, atol=1e-4, rtol=1e-4)

        edits.append(editing.redirect(model, writer, fires, " tiger", IDS))
        editing.export_edited(model, edits, tmp_path / kind)
        edited = editing.edited_logits(model, edits, IDS)
        torch.save((IDS, edited), tmp_path / kind / "expected.pt")
        assert (edited - own).abs().max() > 0.1 and torch.equal(model(IDS).logits, own)
        with pytest.raises(FileExistsError):
            editing.export_edited(model, edits, tmp_path / kind)
    subprocess.run([sys.executable, "-c", LOAD, *tmp_path.iterdir()], check=True)


def test_a_redirection_promotes_its_token_where_the_subcomponent_fires():
    model = tiny.vpd(matrices=["1.mlp"])
    part, windows = model.components[model.find("down_proj", 5)], torch.randint(5, tiny.VOCAB, (9, 60))
    model.gate_values = lambda inputs: torch.cat(
        [torch.zeros(*inputs[0].shape[:2], 80), -(inputs[2] @ part.V) - 0.05], -1
    )
    effects = editing.edit_effects(model, [editing.redirect(model, "down_proj", 5, 99, windows)], windows)
    assert effects["firing"]["p_after"] > 3 * effects["firing"]["p_before"]
    assert effects["firing"]["tokens"] + effects["not firing"]["tokens"] == 540
    assert 0 < effects["nearby"]["tokens"] <= effects["not firing"]["tokens"]
    for call, message in (
        (lambda: editing.redirect(model, "up_proj", 5, 99, windows), "does not write to the stream"),
        (lambda: editing.remove(model, "mlp", 5), "must match one matrix"),
        (lambda: editing.remove(model, "up_proj", 40), "0 to 39"),
        (lambda: editing.edited_logits(model, [editing.remove(model, "up_proj", 1)] * 2, IDS), "different"),
    ):
        with pytest.raises(ValueError, match=message):
            call()


def planted(groups, size, tokens, rate, seed=0):
    """Each member fires at 95% of its group's tokens."""
    rng = np.random.default_rng(seed)
    fires = sparse.random_array((groups, tokens), density=rate, rng=rng, format="csr")[np.arange(groups * size) // size]
    fires.data = (rng.random(fires.nnz) < 0.95).astype(np.int32)
    fires.eliminate_zeros()
    return fires


@given(st.integers(4, 12), st.integers(1, 4), st.integers(0, 99))
def test_clustering_finds_planted_groups_and_shortens_the_description(count, size, seed):
    fires = planted(count, size, 2000, 0.05, seed)
    groups, merged = merge_groups(fires)
    assert sorted(map(sorted, groups)) == np.arange(count * size).reshape(count, size).tolist()
    assert np.array_equal(merged.toarray(), [fires[group].toarray().max(0) for group in groups])
    lengths = description_length(merged, np.full(count, size), 4), description_length(fires, np.ones(count * size), 4)
    assert lengths[0] < lengths[1] or size == 1


def test_clustering_40_000_subcomponents_makes_no_square_table():
    fires = planted(10_000, 4, 10_000, 0.003)
    tracemalloc.start()
    groups, _ = merge_groups(fires)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40_000**2 / 8 and sum(len(group) == 4 for group in groups) > 9_900
