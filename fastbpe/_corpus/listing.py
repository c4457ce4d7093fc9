"""From paths, globs and URLs to a reader for each file that counts."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain

from fastbpe._corpus import file_rule
from fastbpe._corpus.saved_datasets import superseded
from fastbpe._documents.backends import Entry
from fastbpe._documents.files import File, entry_at
from fastbpe._documents.finding import Finder, distinct, root_of
from fastbpe._documents.formats import SUFFIXES, reader_for
from fastbpe._documents.reader import Reader
from fastbpe._documents.storage import DEFAULT_STORAGE, Storage
from fastbpe._documents.urls import is_remote, is_web, join, name_of, shown, sort_key, split
from fastbpe._shards import manifest
from fastbpe._shards.finding import Shards, at_prefix, is_companion, is_shard, meant_by
from fastbpe._shards.shard_formats import SHARD_FORMATS

FORMATS = (*SUFFIXES, *SHARD_FORMATS)
_WILDCARD_AS_QUERY = re.compile(r"^[^?]*[/*]\?[^=]*\.[^=]*$")  # would read the whole folder
_ENDS_IN_A_SUFFIX = re.compile(r"\.[^*?\]/]+$")


def readers_for(
    patterns: Iterable[str], format: str | None, storage: Storage = DEFAULT_STORAGE
) -> list[Reader]:
    """A reader for each file that the paths and globs name. A file that is named twice is read once."""
    shards = Shards(format)
    files: dict[str, File] = {}
    for pattern in patterns:
        for file in _files_at(pattern, format, shards, storage):
            files.setdefault(file.path, file)
    return readers_of(files.values(), format, shards)


def readers_of(files: Iterable[File], format: str | None, shards: Shards | None = None) -> list[Reader]:
    shards = shards or Shards(format)
    return [
        shards.open(file)
        if format in SHARD_FORMATS or (format is None and is_shard(file))
        else reader_for(file, format)
        for file in files
    ]


def inputs_apart(
    patterns: list[str], format: str | None, output: str, storage: Storage = DEFAULT_STORAGE
) -> list[str]:
    """The same inputs, without what an earlier run wrote to an output folder that lies among them."""
    paths = []
    for pattern in patterns:
        if is_remote(pattern) or is_remote(output):
            may_overlap = join(output, "").startswith(join(root_of(pattern), ""))
        else:
            may_overlap = os.path.isdir(output)  # a link may lead to it
        if may_overlap:
            shards = Shards(format, output)
            paths += [
                file.path for file in _files_at(pattern, format, shards, storage, ", but for the output")
            ]
        else:
            paths.append(pattern)
    return paths


def _files_at(
    pattern: str, format: str | None, shards: Shards, storage: Storage, note: str = ""
) -> list[File]:
    """Applies the rule to one path or glob, and tells the user what it did."""
    if format not in SUFFIXES:
        if not is_remote(pattern):  # a remote folder is asked only once it shows shards
            shards.refuse_unfinished(pattern)
        pattern = meant_by(pattern)
    found = _Found(pattern, storage, shards)
    files = found.choose(format)
    taken = [found.name(file.path) for file in files]
    left = found.missed(files)
    if not files:
        if format not in SUFFIXES and root_of(pattern) == pattern:
            shards.refuse_unfinished(pattern, storage)
        advice = f"None is of format={format!r}" if format else "Name them, or give their format="
        others = f": it has only {file_rule.some(left)}. {advice}" if left else ""
        if not left and is_web(pattern) and (root_of(pattern) != pattern or "." not in name_of(pattern)):
            others = ". On a web server, a folder or glob needs an index page that links to its files"
        raise FileNotFoundError(f"found no files to read at {shown(pattern)!r}{note}{others}")
    if len(found.entries) > 1 and (doubts := " ".join(file_rule.doubts(taken, left, format))):
        advice = "To choose, name the files, or narrow them by a glob or by format=."
        warnings.warn(f"{shown(pattern)!r} reads {file_rule.some(taken)}. {doubts} {advice}", stacklevel=4)
    # A compressed file has a header even if it holds nothing.
    if cut := [str(file) for file in files if not file.size and file.compressed]:
        problem = "as after a failed download or export, and give no documents"
        warnings.warn(f"these files have no bytes, {problem}: {file_rule.some(cut)}", stacklevel=4)
    return files


class _Found:
    """Every file that a path or glob reaches, hidden ones aside."""

    def __init__(self, pattern: str, storage: Storage, shards: Shards) -> None:
        self._pattern, self._storage, self._shards = pattern, storage, shards
        self._finder, self._root = Finder(storage), join(split(root_of(pattern))[1], "")
        matches = self._matches() or at_prefix(pattern, storage)
        self._matched = {match.path for match in matches if not match.is_folder}
        self._walked: set[str] = set()  # folders
        reached = (self._walk(match.path) if match.is_folder else [match] for match in matches)
        entries = {entry.path: entry for entry in distinct(chain.from_iterable(reached))}
        # The rule goes by names, so only the files that count are asked for their sizes.
        self._unsized = shards.apart([File(path, 0) for path in entries])
        self.entries = {file.path: entries[file.path] for file in self._unsized}
        self._superseded: set[str] = set()

    def name(self, path: str) -> str:
        return split(path)[1].removeprefix(self._root)

    def _matches(self) -> list[Entry]:
        """A web server need not list its folders, but a folder of shards is still known by its manifest."""
        pattern = self._pattern
        if is_web(pattern) and _WILDCARD_AS_QUERY.search(pattern):
            raise ValueError(
                f"in a web address, ? starts the query: use * as the wildcard after {shown(pattern)}"
            )
        if not is_web(pattern) or root_of(pattern) != pattern:
            return self._finder.matches(pattern)
        refusal = None
        try:
            if matches := self._finder.matches(pattern):
                if matches[0].is_folder:
                    self._finder.children(matches[0].path)
                return matches
        except FileNotFoundError:
            pass
        except PermissionError as error:
            refusal = error
        with suppress(PermissionError, FileNotFoundError):
            return [entry_at(join(pattern, manifest.NAME), self._storage)]
        if refusal:
            raise refusal
        return []

    def _walk(self, top: str) -> Iterable[Entry]:
        for folder, entries in () if top in self._walked else self._finder.walk(top):
            self._walked.add(folder)
            entries[:] = [
                entry
                for entry in entries
                if not name_of(entry.path).startswith(".")
                and not (entry.is_folder and file_rule.WORK_FOLDER.match(f"{name_of(entry.path)}/"))
            ]
            yield from (entry for entry in entries if not entry.is_folder)

    def choose(self, format: str | None) -> list[File]:
        """The files that count, sorted."""
        if format in (None, "arrow") and (self._walked or len(self.entries) > 1):
            self._superseded = superseded(list(self.entries), self._walked, self._storage)
        paths = {self.name(path): path for path in self.entries if path not in self._superseded}
        by_suffix = _ENDS_IN_A_SUFFIX.search(split(self._pattern)[1])
        asked = {name for name, path in paths.items() if by_suffix and path in self._matched}
        chosen = [paths[name] for name in file_rule.counted(paths, format, asked)]
        if format not in SUFFIXES:
            chosen += [path for path in self.entries if name_of(path) == manifest.NAME]
        # A glob that matches nothing else is taken at its word, as the name of one file is.
        chosen = chosen or [path for path in self.entries if path in self._matched]
        files = self._finder.files([self.entries[path] for path in chosen])
        if format not in SUFFIXES and any(is_shard(file) or file.name == manifest.NAME for file in files):
            files = self._resolve_shards(files)
        return sorted(files, key=lambda file: sort_key(file.path))

    def _resolve_shards(self, files: list[File]) -> list[File]:
        """A folder or a manifest stands for its training shards. A glob gives the shards that it matches."""
        named = [file for file in files if file.path in self._matched]
        if any(map(is_shard, named)):
            named = [file for file in named if not is_companion(file)]
        manifests = [file for file in named if file.name == manifest.NAME and self._shards.listing(file)]
        if len(files) > 1:
            named = [file for file in named if file.name != manifest.NAME]
        in_folders = [file for file in files if file.folder in self._walked]
        chosen = {*self._shards.for_training(manifests + in_folders), *named}.difference(manifests)
        texts = [file for file in chosen if not is_shard(file)]
        # Among text, .bin files that show no sign of being shards are something else.
        if texts and not any(map(self._shards.recognises, filter(is_shard, chosen))):
            return texts
        return list(chosen)

    def missed(self, files: list[File]) -> list[str]:
        """The names of the files that were left out, unless it is plain that they hold no documents."""
        taken = {file.path for file in files} | self._superseded
        left = [file for file in self._unsized if file.path not in taken]
        with_shards = {file.folder for file in files if is_shard(file)} if left else ()
        return sorted(
            self.name(file.path)
            for file in left
            if not file_rule.is_clutter(self.name(file.path))
            and not (file.folder in with_shards and (is_companion(file) or self._is_held_out(file)))
        )

    def _is_held_out(self, file: File) -> bool:
        return manifest.SHARD_NAME.fullmatch(file.name) is not None and self._shards.listing(file) is not None
