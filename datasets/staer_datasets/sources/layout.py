"""Working out a folder's layout: which files are samples, and each one's class and split."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import DataError, conversion_advice
from ..progress import first_few, log
from ..spans import labels_file
from ..splits import TEST, TRAIN, VALIDATION, split_called, split_mentioned
from ..tables import TEXT_SUFFIXES
from .listing import (
    Folder,
    LabelledFiles,
    Splits,
    children,
    label_of,
    labelled_lists,
    labels_from_table,
    listed_splits,
)

# Names of folders that are not classes: generic containers, and recording sessions.
_CONTAINER = re.compile(
    r"images?|imgs?|data|files|samples|events|recordings|frames|raw|unlabell?ed|audio|sounds|wavs?|csvs?",
    re.I,
)
_SESSION = re.compile(
    r"(user|subject|person|participant|session|take|trial|day|s|p)[ _-]?\d.*", re.I
)
BACKGROUND = re.compile(r"_background(_noise)?_", re.I)
# Among class folders this may well be a class, as it is in N-CARS.
_BACKGROUND_BESIDE_SPLITS = re.compile(r"background(_noise)?", re.I)
_ARCHIVE = re.compile(r"(.+?)\.(zip|tar|tgz|tar\.\w+|7z|rar)", re.I)


@dataclass(frozen=True)
class Layout:
    train: LabelledFiles
    test: LabelledFiles
    scored_on: str = TEST
    background: Sequence[Path] = ()


def find_layout(
    everything: Folder,
    suffixes: Collection[str],
    scored: tuple[str, str] = (TEST, VALIDATION),
    labels_itself: Callable[[Path], object] = labels_file,
    are_signals: bool = False,
    has_background: bool = False,
) -> Layout:
    """Find the class and split of each file in `everything` that ends in one of `suffixes`.

    Signals are published in more layouts. Applying those to images and events would give the data
    of existing runs another split. With `has_background`, folders that are named for the
    background are no classes.
    """
    top = everything.keeping(suffixes, labels_itself)
    top, background = _without_background(top) if has_background else (top, [])
    listed = labelled_lists(top) if are_signals and not _split_folders(top) else {}
    root = top if listed else _unwrapped(top)
    if root.path != everything.path:
        log.info(f"{everything.path}: the data set is in {root.path.relative_to(everything.path)}.")
    _warn_of_archives(root)
    splits = listed or _folder_splits(root) or _splits_in_classes(root)
    if not splits:
        _check_are_classes(root)
        files = _labelled(root, None)
        splits = listed_splits(root.path, files, are_signals)
        if are_signals and not splits:
            above = top.path != root.path and listed_splits(top.path, files, True)
            splits = above or _files_as_splits(files)
        splits = splits or {TRAIN: (root.path, files)}
    layout = _choose(splits, scored)
    if not layout.train and not layout.test:
        remedy = (not root.files and conversion_advice(everything.files)) or (
            " Lay them out as train/<class>/<file> and test/<class>/<file>, or as <class>/<file>."
        )
        raise DataError(f"{root.path}: no {'labelled ' * bool(root.files)}samples found.{remedy}")
    in_lists = [file for place, files in splits.values() if place.is_file() for file in files]
    taken = {path for path, _ in (*layout.train, *layout.test, *in_lists)}
    _warn_of_unused(everything, taken.union(background))
    return replace(layout, background=background)


def _without_background(folder: Folder) -> tuple[Folder, list[Path]]:
    """Take out the folders of background. Return those of their files that may be trained on."""

    def without(folders: list[Folder]) -> Folder:
        gone = {inner.path for inner in folders}
        kept = [e for e in folder.entries if isinstance(e, Path) or e.path not in gone]
        return replace(folder, entries=kept)

    found = [inner for inner in folder.folders if BACKGROUND.fullmatch(inner.path.name)]
    if splits := _split_folders(without(found)):
        found += [f for f in folder.folders if _BACKGROUND_BESIDE_SPLITS.fullmatch(f.path.name)]
    scored = {inner.path for inner in splits if split_mentioned(inner.path.name) != TRAIN}
    files = [
        path
        for inner in found
        for path in inner.files
        if {None, TRAIN}.issuperset(map(split_called, path.relative_to(inner.path).parts))
    ]
    entries: list[Path | Folder] = []
    for entry in without(found).entries:
        if isinstance(entry, Folder):
            entry, deeper = _without_background(entry)
            files += [] if entry.path in scored else deeper
        entries.append(entry)
    return replace(folder, entries=entries), files


def _unwrapped(folder: Folder) -> Folder:
    """Descend through the wrapper folders that archives and download scripts put around data."""
    if _split_folders(folder) or any(map(folder.labels_itself, folder.own_files)):
        return folder
    if len(folder.folders) == 1:
        only = folder.folders[0]
        # A class's own folder may hold tables with a label column, and it still names the class.
        is_unnamed = _CONTAINER.fullmatch(only.path.name) or _SESSION.fullmatch(only.path.name)
        labels_itself = folder.labels_itself if is_unnamed else labels_file
        is_class = not _class_folders(only) and not any(map(labels_itself, only.own_files))
        return folder if is_class else _unwrapped(only)
    whole = [inner for inner in folder.folders if _holds_splits(inner)]
    if len(whole) > 1:
        raise several_data_sets(folder.path, [inner.path for inner in whole])
    return _unwrapped(whole[0]) if whole else folder


def several_data_sets(root: Path, places: list[Path]) -> DataError:
    names = first_few(place.relative_to(root) for place in places)
    return DataError(
        f"{root}: holds several data sets: {names}. "
        'Give one of them, or set `domains = "folders"` to learn them in turn.'
    )


def _holds_splits(folder: Folder) -> bool:
    if len(folder.folders) == 1 and not _split_folders(folder):
        return _holds_splits(folder.folders[0])
    return any(map(_class_folders, _split_folders(folder)))


def _class_folders(folder: Folder) -> list[Folder]:
    """The subfolders that may be classes, looking inside a lone container such as `images/`."""
    if len(folder.folders) == 1 and _CONTAINER.fullmatch(folder.folders[0].path.name):
        return _class_folders(folder.folders[0])
    return folder.folders


def _split_folders(folder: Folder) -> list[Folder]:
    """The subfolders that are splits. A name is not proof: `train` may also be a class."""
    named = [inner for inner in folder.folders if split_mentioned(inner.path.name)]
    splits = {split_mentioned(inner.path.name) for inner in named}
    are_plain = [bool(split_called(inner.path.name)) for inner in named]
    are_alone = len(named) == len(folder.folders)
    if (are_alone and all(are_plain)) or (len(splits) > 1 and (are_alone or sum(are_plain) > 1)):
        return named
    return [
        inner
        for inner, is_plain in zip(named, are_plain, strict=True)
        if (is_plain or len(splits) > 1 or len(folder.folders) == 1)
        and (_class_folders(inner) or any(map(inner.labels_itself, inner.own_files)))
    ]


def _folder_splits(root: Folder) -> Splits:
    found, splits = _split_folders(root), {}
    for split in (TRAIN, TEST, VALIDATION):
        named = [folder for folder in found if split_mentioned(folder.path.name) == split]
        named = [folder for folder in named if split_called(folder.path.name)] or named
        if len(named) > 1:
            raise DataError(
                f"{root.path}: {first_few(folder.path.name for folder in named)} could each be the "
                f"{split} split. Merge them, or move all but one away."
            )
        if named:
            splits[split] = named[0].path, _labelled(named[0], split)
    return splits


def _has_split_files(folder: Folder) -> bool:
    """Whether `folder` is a class with its own `train/` and `test/` folders."""
    return len(folder.folders) > 1 and all(
        split_called(inner.path.name) and not inner.folders and not labels_file(inner.files[0])
        for inner in folder.folders
    )


def _splits_in_classes(root: Folder) -> Splits:
    splits: Splits = {}
    if any(map(_has_split_files, root.folders)):
        for folder in root.folders:
            for inner in folder.folders if _split_folders(folder) else [folder]:
                split = (inner is not folder and split_called(inner.path.name)) or TRAIN
                _, files = splits.setdefault(split, (root.path / "*" / inner.path.name, []))
                files += [(path, label_of(folder.path)) for path in inner.files]
    return splits


def _subclasses(folder: Folder) -> list[str]:
    """The names of the subfolders that could be classes themselves."""
    names = (inner.path.name for inner in _class_folders(folder))
    return [name for name in names if not (_SESSION.fullmatch(name) or _CONTAINER.fullmatch(name))]


def _check_are_classes(root: Folder) -> None:
    """Refuse top folders that share subfolder names: they may be splits or domains, not classes."""
    if len(root.folders) < 2 or root.labels_itself(root.folders[0].files[0]):
        return
    shared = set.intersection(*(set(_subclasses(folder)) for folder in root.folders))
    if len(shared) > 1:
        raise DataError(
            f"{root.path}: {first_few(folder.path.name for folder in root.folders)} each hold "
            f"{first_few(sorted(shared))}, so either could be the classes. If the first are "
            "splits, name them train and test; if they are classes, move them into a folder named "
            'train; if they are domains, set `domains = "folders"`.'
        )


def _labelled(folder: Folder, split: str | None) -> LabelledFiles:
    """Label files by their class folders, their span files or a table. Empty if none applies."""
    classes = _class_folders(folder)
    while split and len(classes) == 1 and split_mentioned(classes[0].path.name) == split:
        classes = _class_folders(classes[0])  # train.zip often unpacks into train/train/
    nested = [c for c in classes if len(_subclasses(c)) > 1 and not c.labels_itself(c.files[0])]
    if nested and (split is None or len(classes) == 1):
        log.warning(
            f"{nested[0].path} is taken as one class. If its folders are the classes "
            f"({first_few(_subclasses(nested[0]))}), give the path that holds them."
        )
    loose = folder.own_files if classes else folder.files
    spanned = [(path, "") for path in loose if folder.labels_itself(path)]
    filed = [(path, label) for c in classes for label in [label_of(c.path)] for path in c.files]
    return spanned + filed or labels_from_table(folder, split)


def _files_as_splits(files: LabelledFiles) -> Splits:
    """Find the splits of recordings that are named for them, such as train.csv and test.csv."""
    splits: Splits = {}
    for path, label in files:
        if label or not (split := split_mentioned(path.stem)):
            return {}
        splits.setdefault(split, (path, []))[1].append((path, label))
    return splits if TRAIN in splits else {}


def _choose(splits: Splits, scored: tuple[str, str]) -> Layout:
    """Score on the first split of `scored`, or on the second if only that has usable labels."""
    train = splits[TRAIN][1] if TRAIN in splits else []
    if TRAIN in splits and not train:
        return Layout([], [])
    for split, (place, files) in splits.items():
        if not files:
            log.warning(f"{place}: has no labels, so it can't be scored on as the {split} split.")
    labelled = [split for split in scored if split in splits and splits[split][1]]
    classes = {label for _, label in train}
    scorable = [s for s in labelled if any(label in classes for _, label in splits[s][1])]
    scored_on = next(iter(scorable or labelled), None)
    if scored_on is None:
        return Layout(train, [])
    taken = [split for split in (TRAIN, scored_on) if split in splits]
    log.info("; ".join(f"{splits[split][0]} is the {split} split" for split in taken) + ".")
    return Layout(train, splits[scored_on][1], scored_on)


def _warn_of_archives(root: Folder) -> None:
    """Warn if a data set comes as several archives and only some of them have been unpacked."""
    matches = filter(None, (_ARCHIVE.fullmatch(path.name) for path in children(root.path)))
    archives = {match[1].lower(): match[0] for match in matches}
    archives.pop(root.path.name.lower(), None)
    unpacked = {folder.path.name.lower() for folder in root.folders}
    if unpacked & set(archives) and (packed := sorted(set(archives) - unpacked)):
        log.warning(
            f"{root.path} is incomplete: unpack {first_few(archives[n] for n in packed)} too."
        )


def _warn_of_unused(everything: Folder, taken: set[Path]) -> None:
    """Warn of files that were left out. A folder without any sample is named as a whole."""
    used = {parent for folder in {path.parent for path in taken} for parent in folder.parents}
    sampled = {path.parent for path in taken}
    folders, files, in_folders, pending = [], [], [], [everything]
    while pending:
        folder = pending.pop(0)
        if folder.path in used or folder.path in sampled:
            pending += [entry for entry in folder.entries if isinstance(entry, Folder)]
            rest = [path for path in folder.own_files if path not in taken]
            # Archives, lists and notes are expected in the folders above the samples.
            files += [p for p in rest if folder.path in sampled or not _is_text_or_archive(p)]
        else:
            folders.append(folder.path)
            in_folders += folder.files
    for kind, paths, held in (("folder", folders, in_folders), ("file", files, files)):
        if paths:
            log.warning(
                f"{everything.path}: left out {len(paths)} {kind}{'s' * (len(paths) > 1)}: "
                f"{first_few(path.relative_to(everything.path) for path in paths)}."
                + conversion_advice(held)
            )


def _is_text_or_archive(path: Path) -> bool:
    return path.suffix.lower() in TEXT_SUFFIXES or bool(_ARCHIVE.fullmatch(path.name))
