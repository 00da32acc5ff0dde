"""The questions that a run is evaluated on."""

import random
from collections import defaultdict
from typing import Any

from unweave.core.settings import refuse_unknown
from unweave.pcd.modeling import PCDForConditionalExplanation as PCD
from unweave.pcd.questions.bank import load_bank
from unweave.pcd.questions.beliefs import Beliefs
from unweave.pcd.questions.rows import Question, load_questions, unseen
from unweave.pcd.training.arguments import EVAL_ROWS, PCDTrainingArguments


def held_out_questions(model: PCD, args: PCDTrainingArguments, given: Any = None) -> list[Question]:
    """Up to `eval_rows` of each of the `eval_groups`. A run that only pretrains has none."""
    source = args.eval_questions or (args.questions if given is None else given)
    if source is None:
        return []
    rows = _from_bank(args) if isinstance(source, str) and source == "bank" else _from_table(model, args, source)
    refuse_unknown(args.eval_groups or (), {row.group for row in rows}, "group")
    return [row for row in rows if not args.eval_groups or row.group in args.eval_groups]


def _from_bank(args: PCDTrainingArguments) -> list[Question]:
    """The many groups on beliefs get half as many rows as the four on attributes."""
    bank, split, count = load_bank(args.bank), args.question_split, args.eval_rows or EVAL_ROWS
    return bank.draw_split(split, count) + Beliefs(bank, split).draw_groups(max(2, count // 2))


def _from_table(model: PCD, args: PCDTrainingArguments, source: Any) -> list[Question]:
    whole, groups = bool(args.eval_questions), defaultdict(list)
    rows = unseen(load_questions(source, args.question_split, whole=whole, encoding=args.encoding), model.run)
    for row in random.Random(0).sample(rows, len(rows)):
        groups[row.group].append(row)
    most = args.eval_rows or (None if whole else EVAL_ROWS)
    return [row for members in groups.values() for row in members[:most]]
