"""JSON Lines, and JSON arrays of records. A record's position is that of its line's first byte."""

from __future__ import annotations

import io
import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from fastbpe._documents.block import BLOCK_BYTES, Block
from fastbpe._documents.compression import CHUNK_BYTES
from fastbpe._documents.fields import ABSENT, Extracted, as_id, extract, is_id_list, lookup, not_an_object
from fastbpe._documents.reader import Options, SniffingReader, not_utf8
from fastbpe._documents.records import OUTPUT_SLACK, ValueSplitter, extract_field, gather
from fastbpe._documents.selection import kept
from fastbpe._documents.sniffing import CR_ALONE, SNIFF_BYTES
from fastbpe._documents.streams import is_plain, open_text, stream_of

if TYPE_CHECKING:
    from numpy.typing import NDArray

_BLANK = b"\xef\xbb\xbf \t\r\n"  # with the bytes of a byte-order mark
_SAMPLE_LINES = 64
_NO_END = 1 << 62


class _NotJson(ValueError):
    """A line that is not valid JSON, and the byte in it at which that shows."""

    def __init__(self, problem: str, offset: int, column: int) -> None:
        super().__init__(f"not valid JSON: {problem} at column {column}")
        self.problem, self.offset = problem, offset


class JsonLinesReader(SniffingReader):
    has_fields = True
    _spread = False  # the file is an array or indented objects, whose records are not lines; set by `_lines`
    _object_at: int | None = None  # where the file's first value starts, if that is an object

    def _sniff_seekable(self) -> bool:
        head = self.file.read(0, SNIFF_BYTES)
        return is_plain(head) and not self._is_spread(head)

    def _is_spread(self, head: bytes) -> bool:
        """Tells from a file's first two marks. They are nearly always within its head."""
        if len(b"".join(head.lstrip(_BLANK).split(maxsplit=2)[:2])) < 2:
            head = b""
            with open_text(self.file, until=0) as stream:
                while len(b"".join(head.split())) < 2 and (chunk := stream.read(CHUNK_BYTES)):
                    head = (head + chunk).lstrip(_BLANK)
        return re.match(rb"\[\s*[{\]]|[\[{][ \t]*[\r\n]", head.lstrip(_BLANK)) is not None

    @contextmanager
    def _lines(self, until: int | None = None) -> Iterator[IO[bytes]]:
        """The whole text with one record a line, each at the offset that it has in the file."""
        with open_text(self.file, until) as stream:
            head = stream.peek(SNIFF_BYTES)[:SNIFF_BYTES]
            self._spread = self._is_spread(head)
            self._object_at = len(head) - len(rest) if (rest := head.lstrip(_BLANK))[:1] == b"{" else None
            yield stream_of(self._split_values(stream)) if self._spread else stream

    def _split_values(self, stream: IO[bytes]) -> Iterator[bytes]:
        splitter = ValueSplitter()
        yield from map(splitter.split, iter(partial(stream.read, CHUNK_BYTES), b""))
        if splitter.within_value:
            raise ValueError(f"{self.file} is damaged or cut short: its JSON does not end")

    def sample(self) -> Iterator[dict[str, Any]]:
        """The first few sound records. What is wrong with the file is left for `read` to report."""
        with suppress(ValueError), self._lines(until=0) as stream:
            for _ in range(_SAMPLE_LINES):
                if not (line := self.read_line(stream, str)):
                    return
                with suppress(ValueError):
                    if (record := _parse_line(line)) is not None:
                        yield record

    def field_holds_ids(self, options: Options) -> bool | None:
        verdict = None
        for record in self.sample():
            if isinstance(value := lookup(record, options.field), str):
                return False
            verdict = verdict or is_id_list(value) or None
        return verdict

    def holds_records(self, field: str) -> bool:
        """For a file whose name does not tell: whether it starts with records, or only with some JSON."""
        for count, record in enumerate(self.sample(), 1):
            if lookup(record, field) is not ABSENT or (count > 1 and not self._spread):
                return True
        return False

    def place(self, position: int) -> str:
        return self.line_at(position) + (f", byte {position}" if self._spread else "")

    def read(self, start: int, stop: int, options: Options) -> Iterator[Block]:
        if (start, stop) != (0, self.file.size) and self.seekable:
            with self.file.open(until=stop) as stream:
                yield from self._blocks(stream, _next_line(stream, start, stop), stop, options)
        elif (start, stop) == (0, self.file.size) and (content := self._small_and_plain()):
            yield from self._blocks(io.BytesIO(content), 0, stop, options)
        else:
            with self._lines() as lines:
                yield from self.share(self._blocks(lines, 0, _NO_END, options), start, stop, options)

    def _small_and_plain(self) -> bytes | None:
        """The content of a small local file of plain lines. A stream would cost more than the parsing."""
        if self.file.size > CHUNK_BYTES or self.file.compressed or self.file.remote:
            return None
        content = self.file.read(0, self.file.size)
        return content if content.startswith(b'{"') and is_plain(content[:SNIFF_BYTES]) else None

    def _blocks(self, stream: Any, position: int, stop: int, options: Options) -> Iterator[Block]:
        whole = options.where is not None or options.field_holds_ids or options.whole_records
        parse = self._load if whole else self._scan
        size, lines = options.block_bytes or BLOCK_BYTES, bytearray()
        while position < stop and (lines := _read(stream, min(size, stop - position), lines)):
            if not lines.endswith(b"\n"):
                rest = self.read_line(stream, partial(self.line_at, position + len(lines)))
                lines += rest if rest.endswith(b"\n") else rest + b"\n"
            if position + len(lines) > options.resume_at:
                yield parse(lines, position, options)
            position += len(lines)

    def _scan(self, lines: bytearray, base: int, options: Options) -> Block:
        """The fast path. It hands a line that the compiled scanner cannot take to the json module."""
        text = np.empty(len(lines) + OUTPUT_SLACK, np.uint8)
        # No record is shorter than {"":""} and its line feed, and only the last passes the block's size.
        room = min(len(lines), options.block_bytes or BLOCK_BYTES) // 8 + 3
        offsets = np.empty(room, np.int64)
        field, *others = (name.encode("utf-8", "surrogatepass") for name in options.fields)
        marks = np.empty((room, 1 + 2 * len(others)), np.int64)
        offsets[0] = position = count = skipped = 0
        slow = {}
        while position < len(lines):
            position, count = extract_field(lines, position, field, text, offsets, count, others, marks)
            if position == len(lines):
                break
            end = lines.index(b"\n", position) + 1
            try:
                if (record := _parse_line(lines[position:end])) is not None:
                    slow[count] = found = extract(record, options)
                    offsets[count + 1] = offsets[count] + len(found.content)
                    text[offsets[count] : offsets[count + 1]] = np.frombuffer(found.content, np.uint8)
                    marks[count] = position
                    count += 1
            except ValueError as error:
                skipped += self._reject(lines[position:end], base + position, error, options)
            position = end
        data = text[: offsets[count]]
        if 2 * len(data) < len(text):  # mostly other fields: do not hold on to their room
            data = data.copy()
        masks = ids = None
        if options.mask_field is not None:
            masks = _values(lines, marks[:count, 1:3], {i: found.mask for i, found in slow.items()})
        if options.id_field is not None:
            values = _values(lines, marks[:count, -2:], {i: found.id for i, found in slow.items()})
            ids = list(map(as_id, values))
        origins = self.origins(marks[:count, 0] + base, options) if options.origins else None
        return Block(data, offsets[: count + 1].copy(), skipped, masks, origins, ids)

    def _load(self, lines: bytearray, position: int, options: Options) -> Block:
        """Parses every record whole, which `where`, lists of ids and `whole_records` need."""
        parsed, skipped = [], 0
        for line in lines.split(b"\n"):
            try:
                if (record := _parse_line(line)) is not None:
                    parsed.append((record, position, line))
            except ValueError as error:
                skipped += self._reject(line, position, error, options)
            position += len(line) + 1
        chosen = parsed
        if options.where is not None:
            flags = kept(options.where, [entry[0] for entry in parsed], lambda i: self.name(parsed[i][1]))
            chosen = list(compress(parsed, flags))
        records, positions = [], []
        for record, start, line in chosen:
            try:
                if options.whole_records:  # the line is the record's JSON already
                    records.append(Extracted(bytes(line).removeprefix(BOM_UTF8), None, None))
                else:
                    records.append(extract(record, options))
                positions.append(start)
            except ValueError as error:
                skipped += self._reject(b"", start, error, options)
        return replace(
            self.block_of(records, positions, skipped, options), filtered=len(parsed) - len(chosen)
        )

    def _reject(self, line: bytes | bytearray, position: int, error: ValueError, options: Options) -> int:
        """A fault that may hide many records is raised even if bad records are skipped."""
        problem = str(error)
        if isinstance(error, _NotJson):
            if re.search(rb"\}[ \t]*\r\s*\{", line) and not self._spread:
                problem, options = CR_ALONE, Options()
            elif self._spread:
                problem, options = f"not valid JSON: {error.problem}", Options()
                position += error.offset
            elif b"\0" in line:
                problem = "not valid JSON: it has NUL bytes, as a file that was not written completely does"
        elif self._spread and self._object_at is not None and position <= self._object_at:
            problem += "; a JSON file holds one record a line, or an array of records"
            options = Options()
        return self.reject(options, partial(self.place, position), problem)


def _read(stream: Any, size: int, spare: bytearray) -> bytearray:
    """Up to `size` bytes. The last block's buffer has room for the rest of a line, which saves a copy."""
    if len(spare) < size:
        return bytearray(stream.read(size))
    filled = stream.readinto(memoryview(spare)[:size])
    del spare[filled:]
    return spare


def _values(lines: bytearray, spans: NDArray[np.int64], known: dict[int, Any]) -> list[Any]:
    """Parses the JSON values at these spans in one call. Those in `known` have no span."""
    spans = np.delete(spans, list(known), axis=0)
    source, ends = gather(np.frombuffer(lines, np.uint8), spans[:, 0], spans[:, 1], after=1)
    source[ends[1:] - 1] = ord(",")
    values = iter(json.loads(f"[{str(source[:-1].data, 'utf-8')}]"))
    return [known[i] if i in known else next(values) for i in range(len(spans) + len(known))]


def _next_line(stream: IO[bytes], start: int, stop: int) -> int:
    """Seeks to the first line that starts in the range, and returns its position; else `stop` or more."""
    position = max(start - 1, 0)
    stream.seek(position)
    while start and position < stop and (piece := stream.readline(stop - position)):
        position += len(piece)
        if piece.endswith(b"\n"):
            break
    return position


def _parse_line(line: bytes | bytearray) -> dict[str, Any] | None:
    """The record, or None for a blank line."""
    try:
        source = line.decode("utf-8-sig")  # files that were joined have a byte-order mark each
        if not source.strip():
            return None
        record = json.loads(source.rstrip("\r\n"))
    except UnicodeDecodeError as error:
        raise ValueError(not_utf8(error)) from None
    except json.JSONDecodeError as error:
        offset = len(error.doc[: error.pos].encode())
        raise _NotJson(error.msg.removesuffix(" at"), offset, error.colno) from None
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    if not isinstance(record, dict):
        raise ValueError(not_an_object(record))
    return record
