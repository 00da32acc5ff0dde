"""Subjects that are not plain, or not ours: adapters, other tokenizers, and weights in other places."""

import copy

import peft
import pytest
import torch
import transformers
from torch.testing import assert_close

from unweave.core.subject.fingerprint import fingerprint, same_weights
from unweave.core.subject.frozen import UnsupportedSubjectError

import families
import tiny

IDS = torch.randint(5, tiny.VOCAB, (2, 9), generator=torch.Generator().manual_seed(0))
LORA = {"r": 2, "target_modules": ["q_proj", "down_proj"], "init_lora_weights": False}
ADAPTERS = {
    "lora": peft.LoraConfig(**LORA),
    "dora": peft.LoraConfig(**LORA, use_dora=True),
    "ia3": peft.IA3Config(target_modules=["v_proj", "down_proj"], feedforward_modules=["down_proj"]),
    "whole head": peft.LoraConfig(**LORA, modules_to_save=["lm_head"]),
    "tied embedding": peft.LoraConfig(r=2, target_modules=["embed_tokens"]),
}


def adapted(kind, subject=None):
    subject = subject or tiny.subject("qwen2" if kind == "tied embedding" else "llama")
    model = peft.get_peft_model(subject, copy.deepcopy(ADAPTERS[kind])).eval()
    tiny.perturb(weight for weight in model.parameters() if weight.requires_grad)
    return model


def assert_trains_and_spares(make, subject, folder):
    before, logits = copy.deepcopy(subject.state_dict()), subject(IDS).logits
    flags = [weight.requires_grad for weight in subject.parameters()]
    model = make(subject)
    tiny.trainer(model, folder, max_steps=2).train()
    assert_close(subject.state_dict(), before, rtol=0, atol=0)
    assert_close(subject(IDS).logits, logits, rtol=0, atol=0)
    assert flags == [weight.requires_grad for weight in subject.parameters()]
    assert_close(model.subject.net(IDS).logits, logits, rtol=1e-4, atol=1e-4)
    model.save_pretrained(folder)
    assert type(model).from_pretrained(folder, subject=subject).digest() == model.digest()
    with pytest.raises(ValueError, match="different subject weights"):
        type(model).from_pretrained(folder, subject=tiny.subject(subject.config.model_type))


@pytest.mark.parametrize("kind", ADAPTERS)
def test_a_peft_model_is_left_alone_and_its_adapter_counts(kind, tmp_path):
    assert_trains_and_spares(tiny.pcd, adapted(kind), tmp_path)


def test_an_added_adapter_is_left_alone_and_counts(make, tmp_path):
    subject = tiny.subject()
    subject.add_adapter(copy.deepcopy(ADAPTERS["lora"]))
    assert_trains_and_spares(make, subject, tmp_path)


def test_an_adapter_of_fused_experts_counts():
    experts = peft.LoraConfig(r=2, target_modules=[], target_parameters=["experts.gate_up_proj", "experts.down_proj"])
    subject = peft.get_peft_model(families.subject("mixtral"), experts).eval()
    tiny.perturb(weight for weight in subject.parameters() if weight.requires_grad)
    logits = subject(IDS).logits
    assert_close(tiny.pcd(subject).subject.net(IDS).logits, logits, rtol=1e-4, atol=1e-4)
    assert_close(subject(IDS).logits, logits, rtol=0, atol=0)


def test_an_adapter_that_is_switched_off_does_not_count():
    subject = adapted("whole head")
    with subject.disable_adapter():
        assert_close(tiny.pcd(subject).subject.net(IDS).logits, tiny.subject()(IDS).logits)


def test_an_adapters_folder_is_a_subject(make, subject_folder, tmp_path):
    subject = adapted("lora", transformers.AutoModelForCausalLM.from_pretrained(subject_folder))
    subject.save_pretrained(tmp_path / "adapter")
    kind = type(make())
    kind.from_subject(tmp_path / "adapter").save_pretrained(tmp_path / "saved")
    loaded = kind.from_pretrained(tmp_path / "saved")
    assert loaded.chat.is_chat and not loaded.config.own_tokenizer
    assert_close(loaded.subject.net(IDS).logits, subject(IDS).logits, rtol=1e-4, atol=1e-4)


def test_an_adapter_of_virtual_tokens_is_refused_with_the_reason(make):
    subject = peft.get_peft_model(tiny.subject(), peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2))
    with pytest.raises(UnsupportedSubjectError, match="virtual tokens"):
        make(subject)


@pytest.mark.parametrize("change", ["template", "token", "none", "afterwards"])
def test_a_tokenizer_that_is_not_the_subjects_is_saved(change, subject_folder, tmp_path):
    kind, tokenizer = type(tiny.pcd()), transformers.AutoTokenizer.from_pretrained(subject_folder)
    if change == "template":
        tokenizer.chat_template = f"Hello{tiny.CHAT}"
    if change == "token":
        tokenizer.add_tokens(["apple river"])
    model = kind.from_subject(subject_folder, None if change == "afterwards" else tokenizer)
    if change == "afterwards":
        model.tokenizer.chat_template = f"Hello{tiny.CHAT}"
    model.save_pretrained(tmp_path / "first")
    kind.from_pretrained(tmp_path / "first").save_pretrained(tmp_path / "second")
    loaded = transformers.AutoModel.from_pretrained(tmp_path / "second")
    assert loaded.chat.render("apple river") == model.chat.render("apple river")
    assert (tmp_path / "second" / "tokenizer.json").exists() == (change != "none")
    loaded.export(tmp_path / "shared", "user/name")
    assert all(str(tmp_path.parent).encode() not in file.read_bytes() for file in (tmp_path / "shared").iterdir())


@pytest.mark.parametrize("change", ["swapped", "repeated", "swapped matrices"])
def test_the_same_weights_in_other_places_are_refused(change, subject_folder, tmp_path):
    model, other = tiny.pcd(subject_folder), tiny.subject()
    model.save_pretrained(tmp_path)
    layers, mlp = other.model.layers, other.model.layers[1].mlp
    if change == "swapped":
        first, second = (copy.deepcopy(layer.state_dict()) for layer in layers)
        layers[0].load_state_dict(second), layers[1].load_state_dict(first)
    elif change == "repeated":
        other = tiny.subject(num_hidden_layers=3)
        other.load_state_dict(tiny.subject().state_dict(), strict=False)
        other.model.layers[2].load_state_dict(layers[1].state_dict())
    else:
        mlp.gate_proj.weight, mlp.up_proj.weight = mlp.up_proj.weight, mlp.gate_proj.weight
    with pytest.raises(ValueError, match="different subject weights"):
        type(model).from_pretrained(tmp_path, subject=other)


def test_the_fingerprint_survives_a_library_that_orders_every_block_differently():
    subject = tiny.subject()
    before = fingerprint(subject)
    for layer in subject.model.layers:
        layer.self_attn = layer._modules.pop("self_attn")
    names = [name for name, _ in subject.named_parameters()]
    assert fingerprint(subject) != before and same_weights(before, fingerprint(subject), names)


def test_a_setting_given_at_loading_is_refused(subject_folder, tmp_path):
    model = tiny.pcd(subject_folder)
    model.save_pretrained(tmp_path)
    for loader in (transformers.AutoModel, type(model)):
        with pytest.raises(ValueError, match="k is 4 in the checkpoint, and can't be changed to 2"):
            loader.from_pretrained(tmp_path, k=2)
        assert loader.from_pretrained(tmp_path, k=4, subject=tiny.subject()).config.k == 4
