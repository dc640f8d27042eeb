"""Laying a table of labels, splits and groups over a data set."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pcssl.data.catalog import TRAIN, Source, splits_in
from pcssl.data.clouds import UNLABELLED, Texts
from pcssl.data.folder import natural_order
from pcssl.data.label_table import Row, read_label_table
from pcssl.errors import PcsslError, first_few


def apply_label_table(source: Source, path: Path) -> Source:
    """The table's labels replace the data's own. Its splits and groups win where it gives them."""
    table = read_label_table(path)
    catalog = source.catalog(source.splits)
    finder = _Finder(catalog.names.tolist())
    given: dict[str, dict[int, Row]] = {"label": {}, "split": {}, "group": {}}
    unmatched = []
    for row in table.rows:
        files = finder.find(row.file)
        if len(files) != 1:
            unmatched.append(_report(row, list(files), path))
            continue
        for column, rows in given.items():
            if value := getattr(row, column):
                for place in next(iter(files.values())):
                    earlier = rows.setdefault(place, row)
                    if getattr(earlier, column).casefold() != value.casefold():
                        raise PcsslError(
                            f"Rows {earlier.number} and {row.number} of {path} give "
                            f"{catalog.names[place]} the {column}s {getattr(earlier, column)!r} "
                            f"and {value!r}. Keep one."
                        )
    if len(unmatched) == len(table.rows):
        raise PcsslError(
            f"No row of {path} names one file of {source.name}, whose names are like "
            f"{catalog.names[0]!r}.{first_few(unmatched)}"
        )

    class_names, labels = source.class_names, catalog.labels
    if table.has_labels:
        spelling = _spellings([row.label for row in given["label"].values()])
        class_names = natural_order(set(spelling.values()))
        numbers = {name: number for number, name in enumerate(class_names)}
        labels = np.full(len(labels), UNLABELLED)
        labels[list(given["label"])] = [numbers[spelling[r.label]] for r in given["label"].values()]
    else:
        unmatched.append(f"{path.name} has no column 'label', so the data keeps its own labels.")
    groups, splits = catalog.groups.copy(), catalog.splits.copy()
    spelling = _spellings([row.group for row in given["group"].values()])
    groups[list(given["group"])] = [spelling[row.group] for row in given["group"].values()]
    splits[list(given["split"])] = [row.split for row in given["split"].values()]
    _keep_groups_together(splits, groups, given["split"], path)
    relabelled = replace(catalog, labels=labels, splits=splits, groups=groups)
    return replace(
        source,
        splits=splits_in(splits),
        catalog=lambda _: relabelled,
        class_names=class_names,
        benchmark=False,
        notes=(*source.notes, *unmatched),
    )


def _report(row: Row, files: list[str], path: Path) -> str:
    start = f"Row {row.number} of {path.name} names {row.file!r}, which matches"
    if not files:
        return f"{start} no file. The row is not used."
    report = f"{start} several files, such as {files[0]} and {files[1]}. Give its whole path."
    if row.split not in ("", TRAIN):
        # Passing over the row would leave a held-out file among the training ones.
        raise PcsslError(report)
    return f"{report} The row is not used."


def _spellings(values: Sequence[str]) -> dict[str, str]:
    """Values that differ only in letter case are one, spelled the commonest way."""
    commonest: dict[str, str] = {}
    for value, _ in Counter(values).most_common():
        commonest.setdefault(value.casefold(), value)
    return {value: commonest[value.casefold()] for value in set(values)}


def _keep_groups_together(splits: Texts, groups: Texts, stated: dict[int, Row], path: Path) -> None:
    """A file with no split of its own follows its group."""
    grouped = np.flatnonzero(groups != "")
    split_of: dict[str, str] = {}
    for place in grouped:
        group, split = groups[place], splits[place]
        if (place in stated or split != TRAIN) and split_of.setdefault(group, split) != split:
            raise PcsslError(
                f"With {path}, the group {group!r} has files in both {split_of[group]} and "
                f"{split}, which would flatter the score. Put the whole group in one split."
            )
    splits[grouped] = [split_of.get(groups[place], splits[place]) for place in grouped]


class _Finder:
    """Finds files by the end of their path, with or without the suffix, in any letter case."""

    def __init__(self, names: Sequence[str]) -> None:
        # The clouds of one file are named FILE#0, FILE#1 and so on.
        self._rows: dict[str, list[int]] = defaultdict(list)
        self._by_last_part: dict[str, list[str]] = defaultdict(list)
        for row, name in enumerate(names):
            self._rows[name].append(row)
            if "#" in name and (file := re.sub(r"#\d+$", "", name)) != name:
                self._rows[file].append(row)
        for name in self._rows:
            last = _plain(name.rpartition("/")[2])
            self._by_last_part[last].append(name)
            if (stem := _stem(last)) != last:
                self._by_last_part[stem].append(name)
        # With one folder for each shape, all files may have one name.
        self._by_ending: dict[str, dict[str, list[str]]] = {}

    def find(self, given: str) -> dict[str, list[int]]:
        """The rows of the file that fits best, or of two if there are several."""
        if given in self._rows:
            return {given: self._rows[given]}
        parts = [part for part in _plain(given).split("/") if part not in ("", ".")]
        if not parts:
            return {}
        endings = self._endings(parts[-1])
        found = endings.get("/".join(parts), [])
        # The table may give more of the path than lies within the data set.
        for start in range(1, len(parts)):
            found = found or endings.get("/" + "/".join(parts[start:]), [])
        found = endings.get("/" + "/".join(parts), found)
        return {name: self._rows[name] for name in found[:2]}

    def _endings(self, last: str) -> dict[str, list[str]]:
        """The files of that name by each ending of their path; the whole path starts with /."""
        if last not in self._by_ending:
            endings = self._by_ending[last] = defaultdict(list)
            for name in self._by_last_part.get(last, ()):
                parts = [*_plain(name).split("/")[:-1], last]
                endings["/" + "/".join(parts)].append(name)
                for start in range(len(parts)):
                    endings["/".join(parts[start:])].append(name)
        return self._by_ending[last]


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().replace("\\", "/")


def _stem(name: str) -> str:
    return name.rpartition(".")[0] if "." in name and "#" not in name.rpartition(".")[2] else name
