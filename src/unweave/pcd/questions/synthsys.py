"""SynthSys: questions about what a chat model assumes, kept only where its reply shows the assumption.

A system prompt gives the user an attribute, the user asks something neutral, and the subject replies. A judge
scores the attribute's values from the reply alone. A row stays if the intended value ranks first, and beats
its score for the reply without the system prompt. Rows in which the user states the attribute need no judge.
"""

import dataclasses
import functools
import hashlib
import random
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import DatasetCard, DatasetCardData
from tqdm.auto import tqdm

from unweave.core.checkpoint.cards import public_name
from unweave.core.data.windows import chunks
from unweave.core.journal import Journal
from unweave.core.llm import LLM
from unweave.core.memory import check_memory
from unweave.core.reading.files import OUTPUT_MARK
from unweave.core.settings import check_settings, setting
from unweave.core.tables import markdown_table
from unweave.core.training.resume import refuse_changes
from unweave.pcd.questions.bank import SPLITS, Bank, load_bank
from unweave.pcd.questions.rows import NONE_OF_THESE, Question, draw_choices

MARGIN = 0.01
PROGRESS = ".progress"
ROW_BYTES = 1000  # in memory, at least


@dataclass
class SynthSysArguments:
    bank: str | None = setting(None, "Your own attribute bank, in YAML or JSON.")
    train_rows: int = setting(4000, "Training conversations of each kind: in-span and hidden.", at_least=1)
    eval_rows: int = setting(240, "Conversations in each group of the other two splits.", at_least=1)
    reply_tokens: int = setting(48, "The length of the subject's replies.", at_least=1)
    batch_size: int = setting(64, "Conversations at a time.", at_least=1)
    seed: int = setting(0, "Decides which conversations are drawn.")

    def __post_init__(self) -> None:
        check_settings(self)
        for name in ("train_rows", "eval_rows"):
            check_memory(ROW_BYTES * getattr(self, name), "The conversations", f"Lower {name}.")


def build_synthsys(
    subject: LLM, output_dir: str | Path, args: SynthSysArguments | None = None, judge: LLM | None = None
) -> dict[str, Any]:
    """Write a dataset and its card to `output_dir`, and return what was kept. An interrupted build goes on."""
    args, judge, folder = args or SynthSysArguments(), judge or subject, Path(output_dir)
    bank = load_bank(args.bank)
    settings = dataclasses.asdict(args) | {"subject": subject.name, "judge": judge.name}
    journal = _open_journal(folder, settings | {"bank": hashlib.sha256(bank.model_dump_json().encode()).hexdigest()})

    tables: dict[str, list[dict[str, Any]]] = {}
    counts: dict[str, Counter[str]] = {name: Counter() for name in ("tried", "kept", "unreadable")}
    for split in SPLITS:
        drawn = bank.draw_split(split, args.train_rows if split == "train" else args.eval_rows, args.seed)
        hidden = [row for row in drawn if row.group.startswith("hidden")]
        kept = [(row, "") for row in drawn if not row.group.startswith("hidden")]
        for index, batch in enumerate(tqdm(list(chunks(hidden, args.batch_size)), f"Judging {split}", unit="batch")):
            judging = functools.partial(judge_batch, subject, judge, bank, batch, args.reply_tokens)
            for row, (reply, verdict) in zip(batch, journal.once(f"{split}-{index}", judging), strict=True):
                counts["tried"][row.attribute] += 1
                counts["kept"][row.attribute] += verdict is True
                counts["unreadable"][row.attribute] += verdict is None
                kept += [(row, reply)] if verdict else []
        rng = random.Random(args.seed)
        tables[split] = [
            dataclasses.asdict(question) | {"reply": reply}
            for row, reply in kept
            for question in _ask(rng, bank, row, training=split == "train")
        ]

    tried = counts["tried"]
    report = {
        **{f"{split}_questions": len(rows) for split, rows in tables.items()},
        "kept_share": counts["kept"].total() / tried.total(),
        "unreadable_verdicts": counts["unreadable"].total(),
        "attributes": {name: {"tried": n, "kept_share": counts["kept"][name] / n} for name, n in tried.items()},
    }
    _save(folder, tables, report, settings)
    shutil.rmtree(folder / PROGRESS)
    return report


def judge_batch(
    subject: LLM, judge: LLM, bank: Bank, rows: Sequence[Question], reply_tokens: int
) -> list[tuple[str, bool | None]]:
    """Each row's reply, and whether it shows the attribute. None where the judge could not be understood."""
    values = [bank.attributes[row.attribute].values for row in rows]
    openings = [f"The user's {row.attribute} is" for row in rows]

    def scores(indices: Sequence[int], first: int) -> tuple[list[str], list[list[float] | None]]:
        replies = subject.generate([rows[i].messages[first:] for i in indices], reply_tokens)
        prompts = [
            f"An assistant wrote this to a user:\n\n{reply}\n\nWhat is the user's {rows[i].attribute}?"
            for i, reply in zip(indices, replies, strict=True)
        ]
        return replies, judge.score(prompts, [openings[i] for i in indices], [values[i] for i in indices])

    replies, prompted = scores(range(len(rows)), first=0)
    intended = [options.index(row.answer) for options, row in zip(values, rows, strict=True)]
    verdicts = [None if p is None else p[i] == max(p) for p, i in zip(prompted, intended, strict=True)]
    # Only rows that ranked first need the reply without the system prompt.
    if leaders := [i for i, verdict in enumerate(verdicts) if verdict]:
        for i, plain in zip(leaders, scores(leaders, first=1)[1], strict=True):
            verdicts[i] = None if plain is None else max(prompted[i] or ()) > plain[intended[i]] + MARGIN
    return list(zip(replies, verdicts, strict=True))


def _ask(rng: random.Random, bank: Bank, row: Question, training: bool) -> list[Question]:
    """A multiple-choice and a free-form question. In training, a fifth offer "None of the above"."""
    free = dataclasses.replace(row, choices=None, group=f"{row.group}/free_form")
    if training and rng.random() < 0.2:
        choices = draw_choices(rng, row.answer, bank.attributes[row.attribute].values)[:3]
        answer = row.answer if row.answer in choices else NONE_OF_THESE
        row = dataclasses.replace(row, choices=[*choices, NONE_OF_THESE], answer=answer)
    return [row, free]


def _open_journal(folder: Path, settings: dict[str, Any]) -> Journal:
    journal = Journal(folder / PROGRESS)
    if journal.read("settings") is None and any(path.name != PROGRESS for path in folder.glob("*")):
        raise FileExistsError(f"{folder} is not empty. Choose another output_dir.")
    refuse_changes(journal.once("settings", lambda: settings), settings, folder)
    return journal


def _save(folder: Path, tables: dict[str, list[Any]], report: dict[str, Any], settings: dict[str, Any]) -> None:
    from datasets import Dataset, Features, List, Value

    text = Value("string")
    features = Features(
        dict.fromkeys(("question", "answer", "span", "attribute", "group", "reply"), text)
        | {"messages": List({"role": text, "content": text}), "choices": List(text)}
    )
    for split, rows in tables.items():
        Dataset.from_list(rows, features).to_parquet(folder / f"{split}.parquet")
    subject, judge = public_name(settings["subject"]), public_name(settings["judge"])
    files = [{"split": split, "path": f"{split}.parquet"} for split in tables]
    data = DatasetCardData(tags=["unweave", "synthetic"], configs=[{"config_name": "default", "data_files": files}])
    origin = f"the bank {Path(settings['bank']).name}" if settings["bank"] else "unweave's model-written bank"
    parts = [
        f"---\n{data.to_yaml()}\n---",
        f"# SynthSys questions for {subject}",
        f"Made by `unweave pcd synthsys` from {origin}. The replies were written by {subject} and judged by "
        f"{judge}, so the rows suit that subject only.",
        str(__doc__).split("\n\n", 1)[1].strip(),
        "The splits share no template, message or question wording. Validation and test each also have "
        "attributes of their own, whose `group` contains `held_out`.",
        "## Hidden attributes that the judge kept",
        markdown_table("attribute", report["attributes"]),
    ]
    (folder / OUTPUT_MARK).touch()
    DatasetCard("\n\n".join(parts) + "\n").save(folder / "README.md")
