"""Tiny subjects with random weights, a tokenizer for them, and text to train on."""

import contextlib
import functools
import random
from pathlib import Path
from unittest import mock

import torch
import transformers as tf
from tokenizers import ByteLevelBPETokenizer, processors

import unweave
from unweave.cli.options import pick, read_recipe
from unweave.vpd.analysis import pruning
from unweave.vpd.evaluation import metrics

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
VOCAB = 420
WORDS = [
    *("apple", "river", "stone", "cloud", "tiger", "lemon", "piano", "window", "garden", "silver", "winter"),
    *("candle", "rocket", "forest", "butter", "dragon", "pencil", "orange", "basket", "mirror"),
    *("the", "and", "with", "under", "near", "sees", "likes", "finds"),
]
CHAT = (
    "{{ bos_token }}{% for m in messages %}<|{{ m.role }}|>\n{{ m.content | trim }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>\n{% endif %}"
)

COMMON = {
    "vocab_size": VOCAB,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 512,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": 1,
}
GATED = {"intermediate_size": 48, "num_key_value_heads": 2}
ARCHITECTURES = {
    "llama": GATED,
    "qwen2": GATED | {"tie_word_embeddings": True},
    "gemma2": GATED | {"head_dim": 8, "final_logit_softcapping": 3.0, "sliding_window": 6},
    "gemma3_text": GATED | {"head_dim": 16, "sliding_window": 6},
    "gpt2": {},
    "gpt_neox": {"intermediate_size": 48},
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 16},
    "phi": {"intermediate_size": 48},  # its head has a bias
    "granite": GATED | {"logits_scaling": 4.0},
}
RECIPES = ("spd", "vpd-pgd", "vpd-paper", "vpd-default")


def texts(count=60, words=80, seed=0):
    rng = random.Random(seed)
    return [" ".join(rng.choices(WORDS, k=words)) + "." for _ in range(count)]


@functools.cache
def _backend():
    bpe = ByteLevelBPETokenizer()
    specials = ["<s>", "<|end|>", "<|system|>", "<|user|>", "<|assistant|>"]
    bpe.train_from_iterator(texts(), VOCAB, special_tokens=specials, show_progress=False)
    bpe.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return bpe._tokenizer


def tokenizer(template=CHAT):
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=_backend(), bos_token="<s>", eos_token="<|end|>", chat_template=template
    )


def subject(kind="llama", seed=0, **more):
    torch.manual_seed(seed)
    config = tf.AutoConfig.for_model(kind, **COMMON | ARCHITECTURES.get(kind, {}) | more)
    model = tf.AutoModelForCausalLM.from_config(config).eval()
    perturb(model.parameters())
    return model


@torch.no_grad()
def perturb(tensors, scale=0.1):
    """Fresh models have zero biases and zero LoRA updates, which would hide mistakes."""
    for tensor in tensors:
        tensor += scale * torch.randn_like(tensor) if tensor.is_floating_point() else torch.ones_like(tensor)


def pcd(source=None, trained=True, template=CHAT, **config):
    source = subject() if source is None else source
    config = {"num_concepts": 64, "k": 4, "lora_rank": 4} | config
    model = unweave.PCDForConditionalExplanation.from_subject(source, tokenizer(template), **config)
    if trained:
        perturb(weight for weight in model.parameters() if weight.requires_grad)
    return model


def vpd(source=None, **config):
    source = subject() if source is None else source
    return unweave.VPDDecomposition.from_subject(source, tokenizer(), **{"gate_width": 16} | config)


def recipe(name):
    """A recipe's config fields and training arguments, shrunk to fit a tiny subject."""
    values = read_recipe(EXAMPLES / f"{name}.yaml") | {"gate_width": 8, "gate_layers": 1}
    values |= {name: min(values[name], 3) for name in ("delta_warmup_steps", "adversary_steps") if name in values}
    values.pop("sequence_length", None)
    values.pop("max_steps", None), values.pop("per_device_train_batch_size", None)
    return pick(values, unweave.VPDConfig), pick(values, unweave.VPDTrainingArguments)


def trainer(model, folder, data=None, callbacks=None, **settings):
    shared = {"max_steps": 3, "per_device_train_batch_size": 4, "eval_windows": 8, "save_strategy": "no"}
    if isinstance(model, unweave.VPDDecomposition):
        trainer_class, sizes = unweave.VPDTrainer, {"sequence_length": 8, "fit_tokens": 256, "calibration_tokens": 32}
        sizes["attack_budget"] = None  # test_vpd_validity.py has the runs that attack
    else:
        trainer_class, sizes = (unweave.PCDTrainer, {"prefix_length": 3, "middle_length": 4, "suffix_length": 5})
    args = trainer_class.args_class(output_dir=str(folder), disable_tqdm=True, **shared | sizes | settings)
    return trainer_class(model, args, texts() if data is None else data, callbacks=callbacks)


class Gradients(tf.TrainerCallback):
    """Keeps each step's gradients."""

    def __init__(self):
        self.steps = []

    def on_pre_optimizer_step(self, args, state, control, model, **kwargs):
        weights = model.own_weights().items()
        self.steps.append({name: w.grad.clone() for name, w in weights if w.grad is not None})


def gradients(model, folder, data=None, **settings):
    record = Gradients()
    trainer(model, folder, data, [record], **{"max_grad_norm": 0.0} | settings).train()
    return record.steps


def assert_alike(found, expected, tolerance=1e-4):
    """Each tensor is within `tolerance` of its counterpart, relative to that one's norm."""
    assert found.keys() == expected.keys()
    assert any(tensor.any() for tensor in expected.values())
    for name, tensor in expected.items():
        error = (found[name].float() - tensor.float()).norm()
        assert error <= tolerance * tensor.float().norm() + 1e-9, f"{name}: {error / tensor.float().norm()}"


# With `fixed_sources`, these make a VPD step depend on its rows alone, however they are batched.
UNRANDOM = {"subset_weight": 0.0, "stochastic_weight": 1.0, "adversary": "pgd", "adversary_steps": 2, "muon": False}
UNRANDOM |= {"frequency_weight": 3e-4}


def fixed_sources(cls, model, rows, tokens, generator=None):
    sizes = sum(model.sizes.values()), len(model.sizes)
    return cls(*(torch.linspace(0.1, 0.9, size).expand(rows, tokens, -1).clone() for size in sizes))


@contextlib.contextmanager
def short_attacks():
    """One step of an attack runs all the code that sixty would."""
    pgd = metrics.pgd
    with (
        mock.patch.multiple(metrics, PGD_SEEDS=1, pgd=lambda batches, start, _, size: pgd(batches, start, 1, size)),
        mock.patch.object(pruning, "PGD_STEPS", 1),
    ):
        yield
