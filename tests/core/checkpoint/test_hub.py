import json
import os
import subprocess
import sys

from huggingface_hub import ModelCard

import tiny
from stand_in_hub import StandInHub

SCRIPT = """
import os, shutil, sys, pytest, torch, transformers, tiny, unweave
from _unweave_launcher import main

folder, local_subject = sys.argv[1:]
for name, model in (("pcd", tiny.pcd("user/subject")), ("vpd", tiny.vpd(local_subject))):
    if name == "pcd":
        trainer = tiny.trainer(model, f"{folder}/{name}", hub_model_id="user/pcd")
        trainer.train(), trainer.evaluate(), trainer.push_to_hub()
    else:
        open(f"{folder}/notes.txt", "w").write(" ".join(tiny.texts()))
        tiny.trainer(model, f"{folder}/run", f"{folder}/notes.txt").train()
        os.mkdir("private-client"), shutil.copy(f"{folder}/notes.txt", "private-client")
        unweave.label_units(model, dataset="private-client/notes.txt")
        model.save_pretrained(f"{folder}/{name}")
        main(["push", f"{folder}/{name}", "user/vpd", "--examples"])
        main(["push", f"{folder}/{name}", "user/vpd"])
    for loader in (type(model), transformers.AutoModel):
        loaded = loader.from_pretrained(f"user/{name}")
        assert type(loaded) is type(model)
        torch.testing.assert_close(loaded.own_weights(), model.own_weights(), rtol=0, atol=0)
    card = open(transformers.utils.cached_file(f"user/{name}", "README.md")).read()
    exec(card.split("```python")[1].split("```")[0])
assert loaded.units.keys() == model.units.keys()

main(["label", "user/pcd", "--tokens", "640", "--output_dir", f"{folder}/labelled"])
open(f"{folder}/labelled/README.md", "w").write("My own card")
main(["push", f"{folder}/labelled", "user/demo", "--space", "--examples"])
main(["space", "user/both", "user/pcd", "user/demo"])

early = transformers.AutoModelForCausalLM.from_pretrained("user/subject", revision="early")
tiny.pcd(early).save_pretrained("in-memory")
main("pcd pretrain --subject user/subject --revision early --max_steps 1 --sample_tokens 1 --eval_windows 2 "
     "--output_dir flag".split())
for name in ("in-memory", "flag"):
    loaded = transformers.AutoModel.from_pretrained(name)
    assert torch.equal(loaded.subject.net.lm_head.weight, early.lm_head.weight)
for name in ("user/gated", "user/missing"):
    with pytest.raises(OSError, match="Check its name.*hf auth login"):
        tiny.pcd(name)
"""
SPACE = """
import runpy, sys, types, gradio
sys.modules["spaces"] = types.SimpleNamespace(GPU=lambda function: print("on the GPU") or function)
tabs = lambda page: [block.label for block in page.blocks.values() if isinstance(block, gradio.Tab)]
gradio.Blocks.launch = lambda page, **options: print("tabs:", *tabs(page))
runpy.run_path("app.py")
import unweave; print(unweave.__file__)
"""


def test_push_and_load_back(tmp_path, subject_folder):
    with StandInHub() as hub:
        hub.repos["user/subject"] = {file.name: file.read_bytes() for file in subject_folder.iterdir()}
        tiny.subject(seed=1).save_pretrained(tmp_path / "early")
        weights = (tmp_path / "early" / "model.safetensors").read_bytes()
        hub.repos["user/subject@early"] = hub.repos["user/subject"] | {"model.safetensors": weights}
        hub.repos["user/gated"] = {}
        env = os.environ | {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "home"), "HF_TOKEN": "hf_dummy"}
        env |= {"HF_HUB_DISABLE_XET": "1", "HF_HUB_CACHE": str(tmp_path / "home" / "hub")}
        env["HF_HUB_ETAG_TIMEOUT"] = str(10**9)  # longer than a socket can wait
        subprocess.run([sys.executable, "-c", SCRIPT, tmp_path, subject_folder], env=env, cwd=tmp_path, check=True)
        for name, content in hub.repos["spaces/user/demo"].items():
            (file := tmp_path / "space" / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
        served = subprocess.check_output([sys.executable, "-c", SPACE], env=env, cwd=tmp_path / "space", text=True)
        hub.shutdown()

    assert "on the GPU\ntabs: Start Ask Browse" in served and str(tmp_path / "space" / "unweave") in served
    assert hub.hardware == {"spaces/user/demo": "zero-a10g", "spaces/user/both": "zero-a10g"}
    assert b"python_version: 3.12" in hub.repos["spaces/user/demo"]["README.md"]
    assert b'["user/pcd", "user/demo"]' in hub.repos["spaces/user/both"]["app.py"]
    assert "examples.parquet" in hub.repos["user/demo"] and hub.repos["user/demo"]["README.md"] == b"My own card"
    card = ModelCard(hub.repos["user/pcd"]["README.md"].decode())
    figures = json.loads(hub.repos["user/pcd"]["run.json"])["metrics"]
    assert {result.metric_type: result.metric_value for result in card.data.eval_results} == figures

    for name in ("user/pcd", "user/vpd"):
        labels = {"units.parquet"} if name == "user/vpd" else set()
        assert set(hub.repos[name]) == {"config.json", "model.safetensors", "run.json", "README.md", *labels}
        for private in (tmp_path, subject_folder.parent, "hf_dummy", "private-client"):
            assert all(str(private).encode() not in content for content in hub.repos[name].values())
    config = json.loads(hub.repos["user/pcd"]["config.json"])
    assert (config["subject_id"], len(config["subject_revision"]), config["format_version"]) == ("user/subject", 40, 2)
    assert (card.data.base_model, card.data.base_model_relation) == ("user/subject", "adapter")
    assert b"suffix_loss_shuffled" in hub.repos["user/pcd"]["README.md"]
