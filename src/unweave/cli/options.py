"""Flags from dataclass fields, laid over a YAML recipe."""

import argparse
import contextlib
import dataclasses
import datetime
import sys
import typing
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import pydantic

from unweave.core.checkpoint.configuration import UnweaveConfig
from unweave.core.settings import refuse_unknown

FEW = 6
MAIN_SETTINGS = {
    *("subject", "dtype", "device_map", "output_dir", "dataset", "eval_dataset", "text_column", "sample_tokens"),
    *("max_steps", "per_device_train_batch_size", "gradient_accumulation_steps", "learning_rate", "seed"),
    *("matrices", "num_subcomponents", "sequence_length", "kl_budget", "attack_budget", "target_l0"),
    *("read_layer", "num_concepts", "k", "lora_rank", "questions", "eval_questions", "context_rows"),
    *("eval_windows", "tokens", "max_units", "activation_checkpointing"),
}


def fields_of(owner: type, only: Collection[str] | None = None) -> dict[str, dataclasses.Field[Any]]:
    """The fields that users set. Of a model config, those are the ones with help text."""
    return {
        field.name: field
        for field in dataclasses.fields(owner)
        if field.init
        and (only is None or field.name in only)
        and ("help" in field.metadata or not issubclass(owner, UnweaveConfig))
    }


def pick(values: dict[str, Any], owner: type) -> dict[str, Any]:
    return {name: values[name] for name in fields_of(owner) if name in values}


def new_file(name: str | Path, overwrite: bool) -> Path:
    """A place to write, checked before the work starts."""
    if (file := Path(name)).exists() and not overwrite:
        raise FileExistsError(f"{file} exists. Choose another place, or add --overwrite.")
    file.parent.mkdir(parents=True, exist_ok=True)
    return file


def parse_yaml(text: str | bytes) -> Any:
    """Unlike PyYAML, this refuses a key that is given twice."""
    from ruamel.yaml import YAML, YAMLError

    try:
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        raise ValueError(str(error)) from error


def read_recipe(file: str | Path) -> dict[str, Any]:
    try:
        recipe = parse_yaml(Path(file).read_bytes())
    except ValueError as error:
        raise ValueError(f"{file} is not valid YAML in UTF-8: {error}") from error
    if not isinstance(recipe, dict):
        raise ValueError(f"{file} must hold `name: value` settings.")
    return recipe


def _kinds(hint: Any) -> set[Any]:
    """The types in a union, without their parameters."""
    members = typing.get_args(hint) if "Union" in str(typing.get_origin(hint)) else (hint,)
    return {typing.get_origin(member) or member for member in members}


def convert(field: dataclasses.Field[Any], value: Any) -> Any:
    """A value from a flag or a recipe, as its field's type."""
    kinds = _kinds(field.type)
    if isinstance(value, str) and str not in kinds and kinds - {typing.Literal, type(None)}:
        with contextlib.suppress(ValueError):
            parsed = parse_yaml(value)
            value = [value] if list in kinds and not isinstance(parsed, list | None) else parsed
    if value is False and str in kinds:  # as in `save_strategy: false`
        value = "no"
    if isinstance(value, datetime.date):
        value = value.isoformat()
    try:
        config = pydantic.ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True)
        hint: Any = field.type
        return pydantic.TypeAdapter(hint, config=config).validate_python(value)
    except pydantic.ValidationError as error:
        raise ValueError(f"{field.name} can't be {value!r}. {error.errors()[0]['msg']}.") from None


def convert_all(values: dict[str, Any], fields: dict[str, dataclasses.Field[Any]]) -> dict[str, Any]:
    refuse_unknown(values, fields)
    return {name: convert(fields[name], value) for name, value in values.items()}


class Parser(argparse.ArgumentParser):
    """Every command takes --json. Those with settings also take --config."""

    def __init__(self, prog: str, job: str, argv: list[str]) -> None:
        super().__init__(prog=prog, description=job, usage="%(prog)s [options]", allow_abbrev=False)
        self.argv, self.json = argv, False
        self.fields: dict[str, dataclasses.Field[Any]] = {}
        self.add_argument("--json", action="store_true", help="Print the result as one JSON object.")

    def print_help(self, file: Any = None) -> None:
        super().print_help(file or sys.__stdout__)

    def positional(self, name: str, help: str, **options: Any) -> None:
        self.usage = str(self.usage).replace("[options]", f"{name.upper()} [options]")
        self.add_argument(name, help=help, **options)

    def add_fields(self, title: str, owner: type, only: Collection[str] | None = None) -> None:
        """A flag for each field. `--help` lists those of MAIN_SETTINGS, or all if `owner` has few."""
        if not self.fields:
            self.add_argument("--config", metavar="FILE.yaml", help="A recipe. Flags override it.")
            self.add_argument("--help-all", action="help", help="List every setting.")
        fields = {name: field for name, field in fields_of(owner, only).items() if name not in self.fields}
        ours, inherited = self.add_argument_group(title), self.add_argument_group("from transformers")
        for name, field in fields.items():
            self.fields[name] = field
            kinds, text = _kinds(field.type), field.metadata.get("help", "").replace("%", "%%")
            if field.default not in (None, dataclasses.MISSING):
                text += f" [{field.default}]"
            is_listed = (
                "--help-all" in self.argv or name in MAIN_SETTINGS or (len(fields) <= FEW and title != "subject")
            )
            (ours if "at_least" in field.metadata or name in MAIN_SETTINGS else inherited).add_argument(
                *dict.fromkeys([f"--{name}", f"--{name.replace('_', '-')}"]),
                default=argparse.SUPPRESS,
                metavar="X",
                help=text if is_listed else argparse.SUPPRESS,
                **({"nargs": "?", "const": True} if bool in kinds else {"nargs": "+"} if list in kinds else {}),
            )

    def values(self) -> dict[str, Any]:
        """Everything that was given. Settings that were left out are absent, so that their defaults apply."""
        given, recipe = self.flags_and_recipe()
        return convert_all(recipe, self.fields) | given

    def flags_and_recipe(self) -> tuple[dict[str, Any], dict[str, Any]]:
        parsed, rest = self.parse_known_args(self.argv)
        flags: Iterable[str] = (word.partition("=")[0] for word in rest)
        refuse_unknown(flags, self._option_string_actions, "option")
        given = vars(parsed)
        self.json = given.pop("json")
        recipe = read_recipe(file) if (file := given.pop("config", None)) else {}
        for name, value in given.items():
            if name in self.fields:
                alone = isinstance(value, list) and len(value) == 1
                given[name] = convert(self.fields[name], value[0] if alone else value)
        return given, recipe
