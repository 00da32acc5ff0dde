"""Every command of both methods on one pretend device, and with the subject spread over two."""

import json
import traceback
from pathlib import Path

import accelerate
import pytest
import torch
import transformers
from accelerate.state import AcceleratorState, PartialState

from _unweave_launcher import main
from unweave.cli.training import loading_options
from unweave.core.subject import loading
from unweave.core.subject.fingerprint import fingerprint
from unweave.core.subject.head import Head
from unweave.vpd.masks import uniform

import tiny
from pretend_devices import FIRST, SECOND, DeviceError, PretendDevices

BRIEF = "--dataset texts.txt --max_steps 2 --per_device_train_batch_size 2 --eval_windows 2 --save_steps 1"
PCD_RUN = f"{BRIEF} --prefix_length 2 --middle_length 3 --suffix_length 3"
QUESTIONS = "--eval_rows 2 --eval_groups negation --probe_rows 16"
VPD_RUN = f"{BRIEF} --sequence_length 8 --fit_tokens 32 --calibration_tokens 16 --matrices self_attn down_proj"
COMMANDS = f"""
pcd pretrain --subject subject --output_dir first {PCD_RUN} --num_concepts 48 --k 4 --encoder_warmup_tokens 64
pcd recall --checkpoint first --output_dir pcd {PCD_RUN} --window_share 0.5 --context_rows 32 {QUESTIONS}
pcd synthsys --subject subject --output_dir asked --train_rows 4 --eval_rows 1 --reply_tokens 2
pcd finetune --checkpoint pcd --output_dir tuned {PCD_RUN} --questions asked --eval_rows 2 --probe_rows 0
pcd explain pcd apple --question Which? --choices a b --evidence 2 --boost 3=2 --ablate 1
pcd audit pcd --trials 2 --secrets concept
label pcd --tokens 256 --context_words 64 --dataset texts.txt
vpd fit --subject subject --output_dir fitted {VPD_RUN} --max_steps 0
vpd train --subject subject --output_dir vpd {VPD_RUN} --gate_width 8 --frequency_weight 1e-3 --subset_weight 1
evaluate vpd
label vpd --tokens 256 --dataset texts.txt
search vpd apple
vpd graph vpd apple --steps 1
vpd attention vpd --layer 1 --tokens 16
vpd behaviour vpd apple river --token a --against b --count 1 --tokens 16
vpd cluster vpd --tokens 64
vpd edit vpd --redirect 0.mlp.down_proj:0=a --remove 1.self_attn.q_proj:1 --tokens 32 --prompt a --output_dir edited
trace pcd vpd apple --question Which? --choices a b --count 1 --tokens 16
push vpd user/name --to_folder upload
"""


@pytest.fixture
def devices(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for owner in (PartialState, AcceleratorState):
        monkeypatch.setattr(owner, "device", property(lambda _: FIRST, lambda *_: None), raising=False)
    monkeypatch.setattr(transformers.TrainingArguments, "device", property(lambda args: args._setup_devices and FIRST))
    load = transformers.AutoModelForCausalLM.from_pretrained

    def spread(name, device_map=None, **options):
        first = dict.fromkeys(["model.embed_tokens", "model.rotary_emb", "model.layers.0"], FIRST)
        second = dict.fromkeys(["model.layers.1", "model.norm", "lm_head"], SECOND)
        model = load(name, **options)
        for part, device in (first | second).items() if device_map else ():
            model.get_submodule(part).to(device)
        return accelerate.dispatch_model(model, first | second) if device_map else model

    monkeypatch.setattr(loading.AutoModelForCausalLM, "from_pretrained", spread)
    return PretendDevices()


def write_inputs(kind):
    tiny.subject(kind).save_pretrained("subject")
    tiny.tokenizer().save_pretrained("subject")
    Path("texts.txt").write_text("\n".join(tiny.texts()))


@pytest.mark.parametrize(("kind", "placing"), [("gemma2", []), ("llama", ["--device_map", "auto"])], ids=["one", "two"])
def test_every_command_keeps_its_tensors_together(devices, kind, placing, capsys):
    write_inputs(kind)
    faults = []
    for command in COMMANDS.strip().splitlines():
        try:
            with devices:
                main([*command.split(), *placing, "--json"])
            assert json.loads(capsys.readouterr().out), command
        except (DeviceError, SystemExit) as error:
            places = [frame for frame in traceback.extract_tb(error.__traceback__) if "/unweave/" in frame.filename]
            faults.append(f"{command:.20}: {error} at {Path(places[-1].filename).name}:{places[-1].lineno}")
    assert not faults, "\n".join(faults)


def test_the_guard_notices_labels_that_stay_on_the_host(devices, monkeypatch):
    def forgetful(head, h, labels):
        return -head.logits(h).log_softmax(-1).gather(-1, labels[..., None]).squeeze(-1)

    write_inputs("gemma2")
    monkeypatch.setattr(Head, "cross_entropy", forgetful)
    with devices, pytest.raises(DeviceError, match="gather"):
        main(COMMANDS.strip().splitlines()[0].split())
    assert Path("first", "model.safetensors").exists()  # it failed in the evaluation, after the save


def test_a_card_that_emulates_bfloat16_does_not_get_it(monkeypatch):
    monkeypatch.setattr(
        PartialState, "device", property(lambda _: torch.device("cuda", 0), lambda *_: None), raising=False
    )
    monkeypatch.setattr("unweave.cli.training.BitsAndBytesConfig", dict)
    for capability, dtype in (((7, 5), torch.float32), ((8, 0), torch.bfloat16)):
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device, own=capability: own)
        assert loading_options({"load_in_4bit": True})["quantization_config"]["bnb_4bit_compute_dtype"] == dtype


def test_what_apples_gpus_lack_is_not_used(monkeypatch):
    for name in ("take", "random_"):
        monkeypatch.setattr(torch.Tensor, name, None)
    assert fingerprint(tiny.subject()) and uniform(2, 3, device=torch.device("meta")).shape == (2, 3)
