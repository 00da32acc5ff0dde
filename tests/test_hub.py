import json
import os
import subprocess
import sys

from stand_in_hub import StandInHub

SCRIPT = """
import sys, torch, transformers, tiny
from _unweave_launcher import main

folder, local_subject = sys.argv[1:]
for name, model in (("pcd", tiny.pcd("user/subject")), ("vpd", tiny.vpd(local_subject))):
    if name == "pcd":
        trainer = tiny.trainer(model, f"{folder}/{name}", hub_model_id="user/pcd")
        trainer.train(), trainer.evaluate(), trainer.push_to_hub()
    else:
        open(f"{folder}/notes.txt", "w").write(" ".join(tiny.texts()))
        tiny.trainer(model, f"{folder}/run", f"{folder}/notes.txt").train()
        model.save_pretrained(f"{folder}/{name}")
        main(["push", f"{folder}/{name}", "user/vpd"])
    for loader in (type(model), transformers.AutoModel):
        loaded = loader.from_pretrained(f"user/{name}")
        assert type(loaded) is type(model)
        torch.testing.assert_close(loaded.own_weights(), model.own_weights(), rtol=0, atol=0)
    card = open(transformers.utils.cached_file(f"user/{name}", "README.md")).read()
    exec(card.split("```python")[1].split("```")[0])
"""


def test_push_and_load_back(tmp_path, subject_folder):
    with StandInHub() as hub:
        hub.repos["user/subject"] = {file.name: file.read_bytes() for file in subject_folder.iterdir()}
        env = os.environ | {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "home"), "HF_TOKEN": "hf_dummy"}
        env |= {"HF_HUB_DISABLE_XET": "1", "HF_HUB_CACHE": str(tmp_path / "home" / "hub")}
        subprocess.run([sys.executable, "-c", SCRIPT, tmp_path, subject_folder], env=env, check=True)
        hub.shutdown()

    for name in ("user/pcd", "user/vpd"):
        assert set(hub.repos[name]) == {"config.json", "model.safetensors", "run.json", "README.md"}
        for private in (tmp_path, subject_folder.parent, "hf_dummy"):
            assert all(str(private).encode() not in content for content in hub.repos[name].values())
    config = json.loads(hub.repos["user/pcd"]["config.json"])
    assert (config["subject_id"], len(config["subject_revision"]), config["format_version"]) == ("user/subject", 40, 1)
    assert b"base_model: user/subject" in hub.repos["user/pcd"]["README.md"]
    assert b"suffix_loss_shuffled" in hub.repos["user/pcd"]["README.md"]
