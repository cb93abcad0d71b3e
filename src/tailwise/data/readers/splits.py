"""Recognising "train", "validation" and "test" in names, however they are spelt."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache

from tailwise.data.readers.words import plain, words

HELD = ("test", "validation")  # never trained on
Folders = tuple[str, ...]

_SPELLINGS = {
    "train": "train training trn learn learning entrainement apprentissage entrenamiento treino treinamento "
    "addestramento 训练 訓練 学習 обучение",
    "validation": "val valid validation validate validating dev devel development validierung validacion validacao "
    "validazione 验证 検証 валидация",
    "test": "test tests testing tst eval evaluation evaluate holdout heldout unseen prueba pruebas teste 测试 測試 "
    "テスト тест",
}
_WORDS = {plain(word): split for split, spellings in _SPELLINGS.items() for word in spellings.split()}
_SHORT = {"tr": "train", "va": "validation", "vl": "validation", "te": "test", "ts": "test"}  # also language codes
_FILLERS = (
    "set sets data dataset daten split subset fold part image images img imgs photos pictures samples folder only is "
    "for use used flag my new old final public private hidden external internal seg 集"
)
_WORD, _FILLER = ("|".join(sorted(choices, key=len, reverse=True)) for choices in (_WORDS, _FILLERS.split()))
_WHOLE = re.compile(rf"(?:{_FILLER}){{0,3}}({_WORD})(?:and)?({_WORD})?(?:s?(?:{_FILLER})){{0,3}}")


@lru_cache(2**16)
def named(name: str) -> str | None:
    """The split that a name such as "Test", "val2017" or "hold-out set" means, if it means nothing else."""
    found = _WHOLE.fullmatch("".join(word for word in words(name) if not re.fullmatch(r"\d+|[a-z]|in", word)))
    if found is None:
        return None
    meant = {_WORDS[word] for word in found.groups() if word}
    if {"train", "test"} <= meant:
        return None
    return next(split for split in ("train", *HELD) if split in meant)  # "trainval" is for training


def mentioned(name: str) -> str | None:
    """The same, or else the one split among other words, as in "cars_test"."""
    meant = {_WORDS[word] for word in words(name) if word in _WORDS}
    return named(name) or (meant.pop() if len(meant) == 1 else None)


def among(names: Collection[str]) -> dict[str, str]:
    """The split of each name that is one. Company decides the doubtful: "test tube" is none beside "beaker"."""
    if any(plain(name) in ("invalid", "notvalid") for name in names):
        names = [name for name in names if plain(name) != "valid"]
    found = {name: split for name in names if (split := named(name))}
    by_rest: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for name in names:
        if split := mentioned(name):
            by_rest[tuple(word for word in words(name) if word not in _WORDS)][name] = split
    for group in by_rest.values():
        if len(set(group.values())) > 1:
            found |= group
    short = {name: split for name in names if (split := _SHORT.get(plain(name).removeprefix("images")))}
    if len(found | short) == len(names) and "train" in (found | short).values() and len(names) > 1:
        found |= short
    return found


def of_folders(paths: Iterable[Folders]) -> dict[Folders, str]:
    """The folders, at any depth along `paths`, that are splits. "train" is also a vehicle, so it needs more proof."""
    children: dict[Folders, set[str]] = defaultdict(set)
    for path in paths:
        for depth, name in enumerate(path):
            children[path[:depth]].add(name)
    marks = {parent: among(names) for parent, names in children.items()}
    for parent, found in marks.items():  # such as test_hard/ beside train/; a class would be called "test tube"
        if any(named(name) == "train" for name in found):
            compound = (name for name in children[parent] if "_" in name or "-" in name or (*parent, name) in children)
            found |= {name: split for name in compound if (split := mentioned(name)) in HELD and split}
    has_held = {parent for parent, found in marks.items() if set(found.values()) & {*HELD}}
    return {
        (*parent, name): split
        for parent, found in marks.items()
        for name, split in found.items()
        if parent in has_held or (len(found) == len(children[parent]) and (has_held or (*parent, name) in children))
    }


def of_path(path: Folders, marks: dict[Folders, str]) -> str | None:
    """Where marks lie within each other, as in train/val/, the one that holds images back counts."""
    found = [marks[path[:depth]] for depth in range(1, len(path) + 1) if path[:depth] in marks]
    return next((split for split in (*HELD, "train") if split in found), None)


def of_names(names: Iterable[str]) -> str | None:
    """The split that a file's name and its folders mention. One that holds images back counts for more."""
    found = set(map(mentioned, names))
    return next((split for split in (*HELD, "train") if split in found), None)
