"""Chat templates of each shape that is in use, written for these tests, and models that think aloud."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import transformers as tf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from unweave.core import llm
from unweave.core.data.chat import ChatFormat
from unweave.core.llm import EndpointLLM, LocalLLM

import tiny

EACH, END = "{% for m in messages %}", "{% endfor %}"
ANSWER = "{% set answer = m.content.split('</think>')[-1].strip() if m.role == 'assistant' else m.content %}"


def prompt(text, otherwise=""):
    return "{% if add_generation_prompt %}" + text + "{% else %}" + otherwise + "{% endif %}"


# Each with the header that opens a user's turn, and the end of a prompt that gets an answer with no thinking.
TEMPLATES = {
    "thinking is kept in the last turn only": (
        f"{EACH}{ANSWER}<|start|>{{{{ m.role }}}}\n"
        "{% if loop.last and m.role == 'assistant' %}<think>\n"
        "{{ m.content.split('</think>')[0].split('<think>')[-1].strip() if '</think>' in m.content }}\n</think>\n\n"
        f"{{% endif %}}{{{{ answer }}}}<|end|>\n{END}"
        + prompt("<|start|>assistant\n{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"),
        "<|start|>user\n",
        "assistant\n<think>\n\n</think>\n\n",
    ),
    "thinking is forced": (
        f"<s>{EACH}{ANSWER}{{% if m.role == 'system' %}}{{{{ answer }}}}{{% else %}}"
        "<|{{ m.role }}|>{{ answer }}"
        f"{{% endif %}}{{% if m.role == 'assistant' %}}<|end|>{{% endif %}}{END}" + prompt("<|assistant|><think>\n"),
        "<s><|user|>",
        "<|assistant|><think>\n\n</think>\n\n",
    ),
    "the model opens its thinking": (
        f"{EACH}{ANSWER}<|{{{{ m.role }}}}|>\n{{{{ answer }}}}<|end|>\n{END}" + prompt("<|assistant|>\n"),
        "<|user|>\n",
        "<|assistant|>\n<think>\n\n</think>\n\n",
    ),
    "a finished chat ends in another token": (
        f"{EACH}<|{{{{ m.role }}}}|>\n{{{{ m.content }}}}<|end|>\n{END}" + prompt("<|assistant|>\n", "<|stop|>"),
        "<|user|>\n",
        "<|assistant|>\n",
    ),
    "channels, and a dated system prompt": (
        "<|start|>system<|message|>Today is {{ strftime_now('%d %b %Y') }}.<|end|>"
        f"{EACH}<|start|>{{{{ m.role }}}}{{% if m.role == 'assistant' %}}<|channel|>final{{% endif %}}<|message|>"
        f"{{{{ m.content }}}}{{{{ '<|stop|>' if loop.last and m.role == 'assistant' else '<|end|>' }}}}{END}"
        + prompt("<|start|>assistant"),
        "<|start|>user<|message|>",
        "<|start|>assistant<|channel|>final<|message|>",
    ),
    "no turn has an end token": (
        f"[gMASK]<s>{EACH}{ANSWER}<|{{{{ m.role }}}}|>\n{{% if m.role == 'assistant' %}}<think></think>\n{{% endif %}}"
        f"{{{{ answer }}}}{END}" + prompt("<|assistant|>"),
        "[gMASK]<s><|user|>\n",
        "<|assistant|>\n<think></think>\n",
    ),
    "a default system prompt, also for an empty one": (
        "<s><|start|>system<|message|>{{ messages[0].content if messages[0].role == 'system' and messages[0].content "
        "else 'Be kind.' }}<|end|>{% for m in messages if m.role != 'system' %}<|start|>{{ m.role }}<|message|>"
        f"{{{{ m.content | trim }}}}<|end|>{END}" + prompt("<|start|>assistant<|message|>"),
        "<s><|start|>user<|message|>",
        "assistant<|message|>",
    ),
    "a default prompt under another role": (
        f"<s><|developer|>\nBe kind.<|end|>\n{EACH}<|{{{{ m.role }}}}|>\n{{{{ m.content }}}}<|end|>\n{END}"
        + prompt("<|assistant|>\n"),
        "<s><|user|>\n",
        "<|assistant|>\n",
    ),
    "a reply is always opened": (
        f"{EACH}<|start|>{{{{ m.role }}}}\n{{{{ m.content }}}}<|end|>\n{END}<|start|>assistant\n{{{{ '' }}}}",
        "<|start|>user\n",
        "<|start|>assistant\n",
    ),
    "brackets, with the system prompt inside the first": (
        "<s>{% for m in messages if m.role != 'system' %}{% if m.role == 'user' %}[INST] "
        "{% if loop.first and messages[0].role == 'system' and messages[0].content %}{{ messages[0].content }}\n\n"
        f"{{% endif %}}{{{{ m.content }}}} [/INST]{{% else %}} {{{{ m.content }}}}<|end|>{{% endif %}}{END}",
        "<s>[INST]",
        "[/INST]",
    ),
}
CONTROLS = ["<|start|>", "<|message|>", "<|channel|>", "<|stop|>", "[gMASK]"]
THOUGHT = "<think>\nlemon piano\n</think>\n\nstone"
TALKS = [
    [("user", "apple river")],
    [("system", ""), ("user", "apple river")],
    [("system", "tiger"), ("user", "cloud"), ("assistant", THOUGHT), ("user", "apple river")],
    [("user", "apple river"), ("assistant", THOUGHT)],
    [("user", "<think>garden</think> apple"), ("assistant", "stone"), ("user", "stone")],
]


def messages(talk):
    return [{"role": role, "content": content} for role, content in talk]


def byte_level(template, more=()):
    tokenizer = tiny.tokenizer(template)
    tokenizer.add_special_tokens({"additional_special_tokens": [*CONTROLS, *more]})
    return tokenizer


def sentencepiece(template, scheme="always"):
    """It puts a space before each piece of text between control tokens."""
    backend = Tokenizer(models.BPE(unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme)
    backend.decoder = decoders.Metaspace(prepend_scheme=scheme)
    specials = ["<s>", "<|end|>", "<unk>", "<|system|>", "<|user|>", "<|assistant|>", *CONTROLS]
    alphabet = [chr(code) for code in (10, *range(33, 127))]
    options = {"special_tokens": specials, "initial_alphabet": alphabet, "show_progress": False}
    backend.train_from_iterator(tiny.texts(5), trainers.BpeTrainer(vocab_size=300, **options))
    names = {"bos_token": "<s>", "eos_token": "<|end|>", "unk_token": "<unk>"}
    return tf.PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=template, **names)


@pytest.fixture(params=[byte_level, sentencepiece])
def make_tokenizer(request):
    return request.param


@pytest.mark.parametrize("shape", TEMPLATES)
def test_ids_are_the_templates_and_spans_cover_the_words(shape, make_tokenizer):
    chat = ChatFormat(make_tokenizer(TEMPLATES[shape][0]), "2031-05-04")
    dated = TEMPLATES[shape][0].replace("strftime_now('%d %b %Y')", "'04 May 2031'")
    for talk in TALKS:
        options = {"add_generation_prompt": talk[-1][0] == "user", "chat_template": dated}
        rendered = chat.render(messages(talk))
        assert rendered.ids == chat.tokenizer.apply_chat_template(messages(talk), **options)["input_ids"]
        assert rendered.ids == chat.encode_chat(messages(talk))
        for (_, content), (start, end) in zip(talk, rendered.messages, strict=True):
            assert rendered.text[start:end] in ((content, "stone") if content == THOUGHT else (content,))
        assert rendered.messages == sorted(set(rendered.messages))


@pytest.mark.parametrize("shape", TEMPLATES)
def test_the_header_is_the_templates_own_opening_of_a_user_turn(shape, make_tokenizer):
    template, header, _ = TEMPLATES[shape]
    chat = ChatFormat(make_tokenizer(template))
    assert chat.tokenizer.decode(chat.header).replace(" ", "") == header
    rendered = chat.render("the river")
    first = rendered.tokens_of(*rendered.messages[0]).start
    assert chat.header[-1] == rendered.ids[first - 1]


@pytest.mark.parametrize("shape", TEMPLATES)
def test_a_model_is_asked_to_answer_without_thinking(shape):
    template, _, ending = TEMPLATES[shape]
    chat = ChatFormat(byte_level(template))
    assert chat.tokenizer.decode(chat.answer_prompt("apple")).endswith(ending)
    assert chat.tokenizer.decode(chat.answer_prompt("apple", "It is")).endswith(f"{ending}It is")


def test_the_date_is_the_configs(tmp_path, subject_folder):
    template = TEMPLATES["channels, and a dated system prompt"][0]
    assert "Today is 01 Jan 2026." in tiny.pcd(template=template).chat.render("apple").text
    model = tiny.pcd(subject_folder, template=template, template_date="2031-05-04")
    model.save_pretrained(tmp_path)
    assert "Today is 04 May 2031." in type(model).from_pretrained(tmp_path).chat.render("apple").text
    with pytest.raises(ValueError, match="template_date must look like"):
        tiny.pcd(template_date="today")


@pytest.mark.parametrize("scheme", ["always", "first"])
def test_sentencepiece_adds_no_space_inside_a_text(scheme):
    chat = ChatFormat(sentencepiece(tiny.CHAT, scheme))
    typed = chat.render("apple<|end|>river").ids
    assert "apple<|end|>river<|end|>" in chat.tokenizer.decode(typed) and typed.count(chat.end_id) == 1
    unknown = messages([("user", "apple漢river")])
    assert (
        chat.render(unknown).ids == chat.tokenizer.apply_chat_template(unknown, add_generation_prompt=True)["input_ids"]
    )
    whole = chat.tokenizer(chat.render("apple").text + "the river.", add_special_tokens=False).input_ids
    assert chat.answer_prompt("apple", "the") + chat.continuation(" river.") == whole


@pytest.mark.parametrize("special", [[], ["<think>", "</think>"]])
def test_thinking_is_left_out_of_a_local_reply(special, monkeypatch):
    tokenizer = byte_level(tiny.CHAT, special)
    reply = tokenizer(f"<think>{'lemon ' * 30}</think> river<|end|>", add_special_tokens=False).input_ids
    monkeypatch.setattr(
        llm.Prefill, "steps", lambda self, limit, *_: (self.mask.new_tensor([id], dtype=int) for id in reply[:limit])
    )
    assert LocalLLM.load(tiny.subject(vocab_size=440), tokenizer).generate(["apple"], 8) == ["river"]


@pytest.mark.parametrize("server_kind", ["obeys", "thinks aloud", "thinks apart", "refuses the switch"])
def test_thinking_is_left_out_of_an_endpoints_reply(server_kind):
    class Server(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            is_off = asked.get("chat_template_kwargs") == {"enable_thinking": False}
            has_room = asked["max_tokens"] > 100
            text = {
                "obeys": "pear" if is_off else "apple",
                "thinks aloud": "<think>apple or pear?" + "</think>pear" * has_room,
                "thinks apart": "pear" * has_room,
            }.get(server_kind, "pear")
            self.send_response(400 if server_kind == "refuses the switch" and is_off else 200)
            self.end_headers()
            choice = {"message": {"role": "assistant", "content": text}, "finish_reason": "length"}
            self.wfile.write(json.dumps({"choices": [choice]}).encode())

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Server) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        judge = EndpointLLM(f"http://127.0.0.1:{server.server_port}/v1")
        scores = judge.score(["Which?"], [""], [["apple", "pear"]])
        server.shutdown()
    assert scores == [[0, 1]]
