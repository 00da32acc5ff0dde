"""Which files a path, a folder or a glob stands for, and the split that each belongs to."""

import glob
import os
import re
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from unweave.core.reading.readers import COMPRESSIONS, KINDS, TEXT_KINDS, kind_of

# A folder that holds this file was written by unweave, and is no part of a dataset around it.
OUTPUT_MARK = ".unweave-output"

# The words by which `datasets` tells a file's split.
_SPLITS = dict.fromkeys(("train", "training"), "train")
_SPLITS |= dict.fromkeys(("validation", "valid", "dev", "val"), "validation")
_SPLITS |= dict.fromkeys(("test", "testing", "eval", "evaluation"), "test")
_WORD_BREAK = re.compile(r"[-._ 0-9]+")

_ABOUT_ANY_DATA = re.compile(r"(readme|licen[cs]es?|copying)([-._].*)?", re.IGNORECASE)
_ABOUT_TABLES = re.compile(
    r"([A-Z][A-Z0-9_-]+|(?i:notices?|notes?|about|authors|citation|changelog|changes|credits|sources|terms|urls"
    r"|requirements|manifest|datasheet|description|(check|md5|sha\d*)sums?))\.(txt|md)"
)
_BOOKKEEPING = re.compile(
    r"(config|dataset_infos?|dataset_dict|state|meta|metadata|dataset-metadata|manifest|stats|statistics|info|index"
    r"|schema|croissant)\.json"
    # What unweave's own commands write.
    r"|(run|tokenizer|tokenizer_config|graph|components|synthsys|pretrain|recall|finetune)\.json"
    r"|(units|examples)\.parquet|labeling\.jsonl"
)


class Listing(NamedTuple):
    splits: dict[str, list[Path]]
    left_out: list[Path]


def as_path(source: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(source))  # noqa: PTH111  (Path's raises on a name like ~notes)


def is_glob(source: str | os.PathLike[str]) -> bool:
    return glob.has_magic(os.fspath(source)) and not as_path(source).exists()


def is_local(source: str | os.PathLike[str]) -> bool:
    """Whether this is on disk, or at least can't be a Hub id."""
    path = as_path(source)
    is_hub_id = re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", os.fspath(source)) and not kind_of(path)
    return not is_hub_id or os.path.exists(path)  # noqa: PTH110  (Path raises on a long name)


def check_source(source: str | os.PathLike[str]) -> None:
    """Refuse what is neither on disk nor shaped like a Hub id. The Hub's own error would blame the id."""
    if is_local(source) and not _matches(source):
        raise FileNotFoundError(f"There is no file or folder {os.fspath(source)!r}.")


def absolute(source: str | os.PathLike[str]) -> str:
    """A name that means the same from any working folder."""
    return str(as_path(source).resolve()) if is_local(source) else os.fspath(source)


def list_files(sources: Sequence[str | os.PathLike[str]], without: Collection[Path] = ()) -> Listing:
    """The data files of some paths or globs, by split. `without` holds resolved paths."""
    for source in sources:
        check_source(source)
    paths = [path for source in sources for path in _matches(source)]
    if not paths:
        raise FileNotFoundError(f"There is no file or folder {os.fspath(sources[0])!r}.")
    is_one_path = len(sources) == 1 and not is_glob(sources[0])
    located = _each_once(file for path in paths for file in (sorted(_walk(path)) if path.is_dir() else [path]))
    data = [file for file in located if kind_of(file) and file.stat().st_size and file.resolve() not in without]
    named = {as_path(source) for source in sources}
    data = _without_paperwork(data, named)
    if not data:
        raise ValueError(
            f"{os.fspath(sources[0])} holds no data: no file that is not empty and ends in {', '.join(KINDS)}, "
            f"or is one of those compressed as {', '.join(COMPRESSIONS)}."
        )
    is_folder = is_one_path and paths[0].is_dir()
    root = paths[0] if is_folder else Path(os.path.commonpath([file.absolute().parent for file in data]))
    splits = _by_split(data, root.absolute())
    # Files that were asked for by name are the data, and so is dev_blog.jsonl alone in its folder.
    if len(splits) == 1 and not (is_folder and next(iter(splits)) in data[0].relative_to(root).as_posix()):
        splits = {"train": data}
    used = {file for files in splits.values() for file in files}
    return Listing(splits, [file for file in located if file not in used])


def files_checksum(files: Iterable[Path]) -> int:
    checksum = 0
    for file in files:
        with file.open("rb") as stream:
            while block := stream.read(2**22):
                checksum = zlib.crc32(block, checksum)
    return checksum


def _matches(source: str | os.PathLike[str]) -> list[Path]:
    path = as_path(source)
    if is_glob(source):
        return sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    return [path] if path.exists() else []


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Links are followed. Hidden files, models and the output of runs are passed over."""
    above = (*above, folder.resolve())
    for path in folder.iterdir():
        if path.name.startswith((".", "~$", "__MACOSX")):
            continue
        if not path.is_dir():
            if kind_of(path) and not path.exists():
                raise FileNotFoundError(f"{path} is a link to a file that is missing.")
            yield path
        elif path.resolve() not in above and not _is_output(path):
            yield from _walk(path, above)


def _is_output(folder: Path) -> bool:
    has_name = re.fullmatch(r"checkpoint-\d+|wandb", folder.name) is not None
    return has_name or (folder / OUTPUT_MARK).exists() or any(folder.glob("model*.safetensors"))


def _each_once(files: Iterable[Path]) -> list[Path]:
    first: dict[Path, Path] = {}
    for file in files:
        first.setdefault(file.resolve(), file)
    return list(first.values())


def _without_paperwork(files: list[Path], named: Collection[Path]) -> list[Path]:
    """Licences, notes and metadata are about the data. A file that was `named` is always data."""

    def is_paperwork(file: Path) -> bool:
        is_note = kind_of(file) in TEXT_KINDS and _ABOUT_ANY_DATA.fullmatch(file.name)
        return bool(is_note or _BOOKKEEPING.fullmatch(file.name))

    kept = [file for file in files if file in named or not is_paperwork(file)]
    if all(kind_of(file) in TEXT_KINDS for file in kept):
        return kept
    return [file for file in kept if file in named or not _ABOUT_TABLES.fullmatch(file.name)]


def _split_in(names: Iterable[str]) -> str | None:
    words = (word for name in names for word in _WORD_BREAK.split(name.lower()))
    return next((_SPLITS[word] for word in words if word in _SPLITS), None)


def _by_split(files: list[Path], root: Path) -> dict[str, list[Path]]:
    """Beside a train split and another, files of no split are left out. Otherwise they are training data."""
    texts = [file for file in files if kind_of(file) in TEXT_KINDS]
    # Among many documents, "The train to Paris.txt" has a title and not a split.
    has_titles = 2 * sum(_split_in([file.name]) is not None for file in texts) < len(texts)

    def split_of(file: Path) -> str | None:
        *folders, name = file.absolute().relative_to(root).parts
        is_bare = _WORD_BREAK.sub("", name.partition(".")[0].lower()) in _SPLITS
        is_title = has_titles and kind_of(file) in TEXT_KINDS and not is_bare
        return _split_in(folders if is_title else [*folders, name])

    splits_named = {file: split_of(file) for file in files}
    named = set(splits_named.values()) - {None}
    default = None if "train" in named and len(named) > 1 else "train"
    splits: dict[str, list[Path]] = {}
    for file, split in splits_named.items():
        if place := split or default:
            splits.setdefault(place, []).append(file)
    return splits
