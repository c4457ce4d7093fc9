"""JSON Lines. A record's position is that of its line's first byte."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

import numpy as np

from fastbpe._documents.block import BLOCK_BYTES, Block
from fastbpe._documents.reader import Options, Reader, missing_field, not_utf8
from fastbpe._documents.records import OUTPUT_SLACK, extract_field
from fastbpe._documents.streams import is_plain, open_text
from fastbpe._util.lazy import cached_property
from fastbpe._util.text import repaired

_BLANK = b"\xef\xbb\xbf \t\r\n"  # with the bytes of a byte-order mark
_KINDS = {dict: "an object", list: "an array", str: "a string", bool: "a boolean", type(None): "null"}


class JsonLinesReader(Reader):
    has_fields = True

    @cached_property
    def cheap_cuts(self) -> bool:  # type: ignore[override]
        return is_plain(self.file)

    def read(self, start: int, stop: int, options: Options) -> Iterator[Block]:
        if (start, stop) != (0, self.file.size) and self.cheap_cuts:
            with self.file.open() as stream:
                yield from self._blocks(stream, _next_line(stream, start, stop), stop, options)
        else:
            with open_text(self.file) as stream:
                yield from self.share(self._blocks(stream, 0, 1 << 62, options), start, stop)

    def _blocks(self, stream: IO[bytes], position: int, stop: int, options: Options) -> Iterator[Block]:
        while position < stop and (lines := stream.read(min(BLOCK_BYTES, stop - position))):
            if not lines.endswith(b"\n"):
                rest = self.read_line(stream, partial(self.line_at, position + len(lines)))
                lines += rest if rest.endswith(b"\n") else rest + b"\n"
            if position == 0:
                self._refuse_other_forms(lines)
            yield self._parse(lines, position, options)
            position += len(lines)

    def _refuse_other_forms(self, lines: bytes) -> None:
        """Such a file has no good records, so skipping the bad ones would lose it whole."""
        first = (lines.lstrip(_BLANK) or self._first_line()).partition(b"\n")[0].rstrip()
        if b"}\r{" in first:
            raise ValueError(f"{self.file}, line 1: lines must end in LF or CRLF, not in CR alone")
        if first in (b"[", b"{") or re.match(rb"\[\s*\{", first):
            advice = "write one object a line, as `jq -c '.[]'` does with an array"
            raise ValueError(f"{self.file} is one JSON value, not JSON Lines: {advice}")

    def _first_line(self) -> bytes:
        """The first that is not blank, which may lie in another unit."""
        with open_text(self.file) as stream:
            position = 0
            while piece := stream.read(BLOCK_BYTES):
                position += len(piece)
                if start := piece.lstrip(_BLANK):
                    return start + self.read_line(stream, partial(self.line_at, position))
        return b""

    def _parse(self, lines: bytes, base: int, options: Options) -> Block:
        text = np.empty(len(lines) + OUTPUT_SLACK, np.uint8)
        # No record is shorter than {"":""} and its line feed.
        offsets = np.empty(len(lines) // 8 + 2, np.int64)
        offsets[0] = position = count = skipped = 0
        field = options.field.encode()
        masks: list[Any] = []
        while position < len(lines):
            if options.mask_field is None:
                position, count = extract_field(lines, position, field, text, offsets, count)
                if position == len(lines):
                    break
            end = lines.index(b"\n", position) + 1
            try:
                record = _parse_line(lines[position:end], options)
            except ValueError as error:
                skipped += self.reject(options, partial(self.line_at, base + position), str(error))
            else:
                if record is not None:
                    offsets[count + 1] = offsets[count] + len(record[0])
                    text[offsets[count] : offsets[count + 1]] = np.frombuffer(record[0], np.uint8)
                    masks.append(record[1])
                    count += 1
            position = end
        data = text[: offsets[count]]
        if 2 * len(data) < len(text):  # mostly other fields: do not hold on to their room
            data = data.copy()
        return Block(
            data, offsets[: count + 1].copy(), skipped, None if options.mask_field is None else masks
        )


def _next_line(stream: IO[bytes], start: int, stop: int) -> int:
    """Seeks to the first line that starts in the range, and returns its position; else `stop` or more."""
    position = max(start - 1, 0)
    stream.seek(position)
    while start and position < stop:
        piece = stream.read(1 << 13)
        if not piece:
            return stop
        if (found := piece.find(b"\n")) >= 0:
            stream.seek(position + found + 1)
            return position + found + 1
        position += len(piece)
    return position


def _parse_line(line: bytes, options: Options) -> tuple[bytes, Any] | None:
    """The text and the mask of a record, or None for a blank line."""
    try:
        source = line.decode("utf-8-sig")  # files that were joined have a byte-order mark each
        if not source.strip():
            return None
        record = json.loads(source.rstrip("\r\n"))
    except UnicodeDecodeError as error:
        raise ValueError(not_utf8(error)) from None
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}") from None
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    if not isinstance(record, dict):
        raise ValueError(f"the record is {_KINDS.get(type(record), 'a number')}, not an object")
    for field in (options.field, options.mask_field):
        if field is not None and field not in record:
            raise ValueError(missing_field(field, record))
    text = record[options.field]
    if not isinstance(text, str):
        raise ValueError(f"field {options.field!r} is {_KINDS.get(type(text), 'a number')}, not a string")
    try:
        return text.encode(), record.get(options.mask_field)
    except UnicodeEncodeError:  # a lone surrogate becomes U+FFFD, as it does in the encoder
        return repaired(text).encode(), record.get(options.mask_field)
