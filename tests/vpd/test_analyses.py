"""Attribution graphs and edits."""

import functools
import subprocess
import sys
from collections import Counter
from xml.etree import ElementTree

import pytest
import torch
from peft import PeftModel
from torch.testing import assert_close

from unweave.core.context import variable_set
from unweave.vpd import editing
from unweave.vpd.analysis.drawing import graph_svg
from unweave.vpd.analysis.edges import edge_weights, influences
from unweave.vpd.analysis.graph import EMBEDDING, OUTPUT, Node
from unweave.vpd.attribution import attribution_graph, judge_graph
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
    assert whole.probabilities["subject"] == pytest.approx(model(ids).logits[0, -1].softmax(0).max().item(), rel=1e-4)
    gated = model(ids, model.importances(ids)).logits[0, -1].softmax(0)[whole.nodes[-1].unit]
    assert whole.probabilities["graph"] == pytest.approx(gated.item(), rel=1e-3)
    errors = {name: abs(value - whole.log_odds["subject"]) for name, value in whole.log_odds.items()}
    assert errors["attacked"] > errors["random"] and whole.verdict.startswith("The graph")
    assert all(pruned.nodes[edge.source].position <= pruned.nodes[edge.target].position for edge in pruned.edges)
    assert all(weight.grad is None for weight in model.parameters())
    texts = [element.text or "" for element in ElementTree.fromstring(graph_svg(pruned)).iter()]
    assert prompt in "".join(texts).replace("…", "").replace("␣", " ") and "decomposition: not measured" in texts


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


def test_a_graph_of_a_logit_difference_is_pruned_towards_the_subjects_own():
    model = tiny.vpd(matrices=["layers.1.mlp"], init="exact", gate="size")
    model.gate.offset.data.fill_(20.0)
    graph = attribution_graph(model, "apple river", 30, against=31, steps=40, sparsity=0.002)
    logits = model(model.encode("apple river", 9)).logits[0, -1]
    difference = (logits[30] - logits[31]).item()
    assert [graph.log_odds["subject"], graph.nodes[-1].activation] == pytest.approx([difference] * 2, abs=1e-4)
    assert graph.log_odds["graph"] == pytest.approx(difference, abs=0.15) and len(graph.kept) < graph.candidates / 2
    assert "<svg" in graph._repr_html_() and len(repr(graph)) < 300
    members = [(name, unit) for name, size in model.sizes.items() for unit in range(size)]
    tied = attribution_graph(model, "apple river", 30, components=[{"members": members}], steps=20, sparsity=0.1)
    assert set(Counter(node.position for node in tied.kept).values()) <= {len(members)}


@pytest.mark.parametrize(
    ("changed", "holds", "words"),
    [({}, True, "holds."), ({"attacked": -2}, False, "not under attack"), ({"graph": 2}, False, "does not hold")],
)
def test_a_verdict_names_the_test_that_a_graph_fails(changed, holds, words):
    log_odds = {"subject": 0, "graph": 0.5, "random": -0.5, "attacked": 1} | changed
    judged = judge_graph(log_odds, log_odds)
    assert judged[0] == holds and words in judged[1]


def test_influence_follows_the_shares_of_edges_back_from_the_output():
    weights = torch.tensor([[0, 0, 0, 0], [0, 0, 0, 0], [1, -3, 0, 0], [2, 0, -2, 0.0]])
    assert influences(weights).tolist() == [0.625, 0.375, 0.5, 1]


@pytest.mark.parametrize("kind", ["gpt2", "gpt_neox", "llama"])
def test_edits_as_an_adapter_and_in_generation_are_the_same_edits(kind, tmp_path):
    model = tiny.vpd(tiny.subject(kind), init="random")
    names = list(model.sizes)
    edits = editing.remove_all(model, [(names[0], 1), (names[1], 2), (names[1], 3)])
    edits.append(editing.scale(model, names[-1], 0, -30.0))
    editing.export_adapter(model, edits, tmp_path)
    adapted = PeftModel.from_pretrained(tiny.subject(kind), tmp_path)
    assert_close(adapted(IDS).logits, editing.edited_logits(model, edits, IDS), atol=1e-4, rtol=1e-4)
    ids = model.encode("apple", 9)
    expected = model.chat.decode(adapted.generate(ids, max_new_tokens=4, do_sample=False)[0, ids.shape[1] :])
    assert editing.generate(model, edits, "apple", 4) == expected != editing.generate(model, [], "apple", 4)


def test_matrices_go_by_short_names():
    model = tiny.vpd(tiny.subject("gpt_neox"))
    g, name = model.importances(IDS), "gpt_neox.layers.1.mlp.dense_h_to_4h"
    assert g["1.mlp.dense_h_to_4h"] is g[name]
    pieces = {own: torch.tensor(0.5) for own in model.sizes if "query_key_value" in own}
    assert_close(model(IDS, {"query_key_value": torch.tensor(0.5)}).logits, model(IDS, pieces).logits)
    with pytest.raises(KeyError, match="must match one matrix"):
        g["mlp"]
