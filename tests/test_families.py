"""Both methods, from `from_subject` to an explanation, on families of every kind.

`python tests/test_families.py [pcd|vpd] [FAMILY ...]` tries every causal family in the installed transformers.
"""

import contextlib
import io
import math
import sys
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

import pytest
import torch
import transformers
from torch.testing import assert_close

from unweave.core.subject.frozen import UnsupportedSubjectError
from unweave.vpd import attribution

import families
import tiny

FAMILIES = [
    *("gpt2", "phi3", "smollm3", "olmo3", "gemma4_unified_text"),  # dense
    *("mixtral", "gpt_oss", "llama4_text", "deepseek_v32", "glm4_moe"),  # mixtures of experts
    *("qwen3_5_text", "kimi_linear", "lfm3"),  # with linear attention or convolutions
    *("jamba", "nemotron_h"),  # with Mamba layers
    *("qwen4_text", "deepseek_v4"),  # with several residual streams
]
TEXT = "the tiger sees a lemon"
QUICK = {"max_steps": 2, "per_device_train_batch_size": 2, "eval_windows": 2}
SMALL_VPD, QUICK_VPD = {"num_subcomponents": 2, "gate_width": 8}, {"fit_tokens": 32, "calibration_tokens": 16}


def check_pcd(trained, loaded, figures):
    result = loaded.explain(TEXT, "Which?", ["apple", "river stone"], evidence=2)
    expected = trained.explain(TEXT, "Which?", ["apple", "river stone"]).probabilities
    assert result.probabilities == pytest.approx(expected, rel=1e-3) and all(e.effect > 0 for e in result.evidence)
    assert math.isfinite(figures["eval_suffix_loss"])


def check_vpd(trained, loaded, figures):
    ids = torch.tensor([[0, 300, 310]])
    with torch.no_grad():
        assert_close(*(model(ids, model.importances(ids)).logits for model in (loaded, trained)))
    assert attribution.attribution_graph(loaded, [300, 310], steps=0).edges
    assert math.isfinite(figures["eval_kl_importance_masked"])


@tiny.short_attacks()
def run_whole(make, subject, folder):
    """Train two steps, save, load, evaluate, and explain with evidence or a graph."""
    before = {name: weight.clone() for name, weight in subject.state_dict().items()}
    config, settings, check = ({}, QUICK, check_pcd) if make is tiny.pcd else (SMALL_VPD, QUICK | QUICK_VPD, check_vpd)
    model, texts = make(subject, **config), tiny.texts(10, 40)
    start = model.digest()
    tiny.trainer(model, folder, texts, **settings).train()
    model.save_pretrained(folder / "saved")
    loaded = transformers.AutoModel.from_pretrained(folder / "saved", subject=subject)
    assert start != model.digest() == loaded.digest()
    check(model, loaded, tiny.trainer(loaded, folder, texts, **settings).evaluate())
    assert_close(subject.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("family", [family for family in FAMILIES if family in families.ALL])
def test_a_family_trains_and_explains(family, make, tmp_path):
    run_whole(make, families.subject(family), tmp_path)


@pytest.mark.parametrize("family", [family for family in ("qwen4_text", "deepseek_v4") if family in families.ALL])
@torch.no_grad()
def test_several_residual_streams_are_read_side_by_side(family):
    subject, ids, given = families.subject(family), torch.tensor([[5, 9, 7]]), []
    model = tiny.pcd(subject)
    subject.model.layers[2].register_forward_pre_hook(lambda _, args: given.append(args[0]))
    subject(ids)
    assert model.subject.width == 4 * model.subject.hidden_size
    assert_close(model.subject.residual(2, ids), given[0].flatten(2))


def test_a_layer_that_is_skipped_or_run_twice_is_refused():
    model = tiny.pcd(families.subject("mllama"), write_layer=1)
    with pytest.raises(ValueError, match="skips layer 1"):
        model.explain(TEXT)
    looped = tiny.subject(num_hidden_layers=3)
    looped.model.layers[1] = looped.model.layers[0]
    with pytest.raises(UnsupportedSubjectError, match="more than once"):
        tiny.pcd(looped)


def outcome(make, subject):
    try:
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            run_whole(make, subject, Path(folder))
    except UnsupportedSubjectError as error:
        return f"refused: {str(error).partition('as a subject: ')[2]:.100}"
    except Exception as error:
        return f"FAILED: {error!r:.200}"
    return "works"


def sweep(names, methods):
    found = defaultdict(list)
    for family in names:
        try:
            subject = families.subject(family)
        except Exception:
            found["both", "not tried: no tiny model could be made"].append(family)
            continue
        with contextlib.redirect_stderr(io.StringIO()):
            for method in methods:
                found[method, outcome(getattr(tiny, method), subject)].append(family)
    for (method, result), members in sorted(found.items()):
        print(f"{method} {result} ({len(members)} of {len(names)}): {', '.join(members)}")
    return any(result.startswith("FAILED") for _, result in found)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    words = sys.argv[1:]
    chosen = [word for word in words if word in ("pcd", "vpd")]
    sys.exit(sweep([word for word in words if word not in chosen] or families.ALL, chosen or ("pcd", "vpd")))
