import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import datasets
import pytest

from unweave.core.llm import EndpointLLM, LocalLLM
from unweave.pcd.questions.rows import NONE_OF_THESE, load_questions
from unweave.pcd.questions.synthsys import SynthSysArguments, build_synthsys

import tiny

BANK = """
attributes: {pet: [ocelot, ferret], drink: [kefir, cider], mood: [glum, elated], job: [cooper, glazier]}
held_out: [job]
"""


class Scripted:
    """Its replies show a pet or a job, never a drink, and always the same mood. As a judge it reads them."""

    name = "scripted"

    def __init__(self, fail_after=None):
        self.calls, self.fail_after = 0, fail_after

    def generate(self, conversations, max_new_tokens):
        self.calls += 1
        if self.calls == self.fail_after:
            raise KeyboardInterrupt
        shown = ("ocelot", "ferret", "cooper", "glazier")
        return [" ".join(["glum", *(word for word in shown if word in talk[0]["content"])]) for talk in conversations]

    def score(self, conversations, openings, choices):
        counts = [
            [1 + 9 * (choice in text) for choice in row] for text, row in zip(conversations, choices, strict=True)
        ]
        return [[count / sum(row) for count in row] for row in counts]


@pytest.fixture
def args(tmp_path):
    (tmp_path / "bank.yaml").write_text(BANK)
    return SynthSysArguments(bank=str(tmp_path / "bank.yaml"), train_rows=60, eval_rows=6, batch_size=20)


def test_only_rows_whose_reply_shows_the_attribute_are_kept(args, tmp_path):
    report = build_synthsys(Scripted(), tmp_path / "data", args)
    assert {name: row["kept_share"] for name, row in report["attributes"].items()} == {
        "pet": 1,
        "drink": 0,
        "mood": 0,
        "job": 1,
    }
    data = datasets.load_dataset(str(tmp_path / "data"))
    assert {name: len(table) for name, table in data.items()} == {name: report[f"{name}_questions"] for name in data}
    hidden = [row for row in data["train"] if row["group"].startswith("hidden")]
    assert len(hidden) == 40 and sum(row["choices"] is None for row in hidden) == 20
    assert all(row["answer"] in row["reply"] for row in hidden)
    assert any(NONE_OF_THESE in (choices or ()) for choices in data["train"]["choices"])
    assert "job" in data["test"]["attribute"] and "job" not in data["train"]["attribute"]
    assert len(load_questions(tmp_path / "data", "train")) == len(data["train"])
    assert (
        "| pet | 24 | 1.000 |" in (card := (tmp_path / "data" / "README.md").read_text()) and str(tmp_path) not in card
    )
    with pytest.raises(FileExistsError):
        build_synthsys(Scripted(), tmp_path / "data", args)


def test_an_interrupted_build_goes_on(args, tmp_path):
    whole, resumed = Scripted(), Scripted()
    build_synthsys(whole, tmp_path / "whole", args)
    with pytest.raises(KeyboardInterrupt):
        build_synthsys(Scripted(fail_after=5), tmp_path / "broken", args)
    with pytest.raises(ValueError, match="seed was 0 and is now 1"):
        build_synthsys(resumed, tmp_path / "broken", SynthSysArguments(**vars(args) | {"seed": 1}))
    build_synthsys(resumed, tmp_path / "broken", args)
    assert resumed.calls == whole.calls - 4
    assert load_questions(tmp_path / "broken", "train") == load_questions(tmp_path / "whole", "train")


def test_an_endpoint_can_judge_and_its_unreadable_replies_are_counted(args, tmp_path, monkeypatch):
    keys = set()

    class Judge(BaseHTTPRequestHandler):
        def do_POST(self):
            keys.add(self.headers["Authorization"])
            prompt = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][0]["content"]
            reply, _, options = prompt.partition("Reply with exactly one of: ")
            named = [option for option in options.split("; ") if option in reply] or options.split("; ")[:1]
            text = "I can't tell." if "kefir" in options else f"It is {named[0].upper()}."
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": {"role": "assistant", "content": text}}]}).encode())

        def log_message(self, *args):
            pass

    monkeypatch.setenv("HF_TOKEN", "hf_private")
    with ThreadingHTTPServer(("127.0.0.1", 0), Judge) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        report = build_synthsys(
            Scripted(), tmp_path / "data", args, EndpointLLM(f"http://127.0.0.1:{server.server_port}/v1")
        )
        server.shutdown()
    assert report["unreadable_verdicts"] == report["attributes"]["drink"]["tried"]
    assert 0 < report["attributes"]["pet"]["kept_share"] < 1 and not any("hf_private" in key for key in keys)


def test_a_local_llm_is_the_same_alone_and_in_a_batch():
    llm, talks = LocalLLM.load(tiny.subject(), tiny.tokenizer()), ["apple", "the tiger sees a lemon"]
    assert llm.generate(talks, 4) == [llm.generate([talk], 4)[0] for talk in talks]
    together = llm.score(talks, ["It is", "the"], [["apple", "lemon"], ["a", "b", "c"]])
    assert together[0] == pytest.approx(llm.score(talks[:1], ["It is"], [["apple", "lemon"]])[0], rel=1e-3)
    assert sum(together[1]) == pytest.approx(1)
