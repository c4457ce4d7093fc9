"""Reads a regex of tiktoken (fancy-regex) or tokenizers (Oniguruma) into a tree.

Every character class becomes an explicit set, so nothing depends on Python's Unicode version. A construct
whose meaning we cannot carry over exactly is refused.
"""

from __future__ import annotations

import re
from typing import NoReturn

from fastbpe._regex import charsets
from fastbpe._regex.charsets import EVERYTHING, CharSet
from fastbpe._regex.tree import Node, choice, look, one_of, sequence
from fastbpe._util.errors import UnsupportedError, VocabularyError
from fastbpe._vocabulary.steps.base import Dialect

_NEWLINE = charsets.single("\n")
_CONTROLS = {"a": "\a", "e": "\x1b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}
_MAX_DEPTH = 50
_MAX_REPEATS = 2  # that follow another directly, as the + of a{2}+ does
# Oniguruma, ignoring case, also matches these letters to one character (ß, or a ligature).
_LIGATURES = ("ss", "st", "ff", "fi", "fl")


def parse(pattern: str, dialect: Dialect | None) -> Node:
    """With no dialect, the pattern is a plain string."""
    if dialect is None:
        return sequence(*(one_of(charsets.single(char)) for char in pattern))
    parser = _Parser(pattern, dialect == "tokenizers")
    node = parser.alternatives(frozenset(), 0)
    if parser.position < len(pattern):
        parser.fail("an unmatched )")
    return node


class _Parser:
    def __init__(self, pattern: str, oniguruma: bool) -> None:
        self.pattern = pattern
        self.oniguruma = oniguruma
        self.position = 0
        self.last_letter = ""  # the previous atom, if it was a literal matched in either case

    def fail(self, what: str) -> NoReturn:
        raise VocabularyError(f"the regex {self.pattern!r} has {what} near character {self.position}")

    def refuse(self, what: str) -> NoReturn:
        raise UnsupportedError(
            f"the regex {self.pattern!r} uses {what} near character {self.position}, which is not supported"
        )

    def take(self, syntax: str) -> re.Match[str] | None:
        match = re.compile(syntax, re.DOTALL).match(self.pattern, self.position)
        if match:
            self.position = match.end()
        return match

    def alternatives(self, flags: frozenset[str], depth: int) -> Node:
        if depth > _MAX_DEPTH:
            self.refuse(f"more than {_MAX_DEPTH} nested groups")
        if match := self.take(r"\(\?([a-zA-Z-]+)\)"):  # the dialects agree on its reach only at the start
            flags = self.flags(flags, match[1])
        options: list[list[Node]] = [[]]
        while self.position < len(self.pattern) and self.pattern[self.position] != ")":
            if self.take(r"\|"):
                options.append([])
                self.last_letter = ""
            else:
                options[-1].append(self.repeated(self.atom(flags, depth)))
        return choice(*(sequence(*option) for option in options))

    def flags(self, flags: frozenset[str], letters: str) -> frozenset[str]:
        meanings = {"i": "fold", "m" if self.oniguruma else "s": "dotall"}
        on, _, off = letters.partition("-")
        for letter in on + off:
            if letter not in meanings:
                self.refuse(f"the flag {letter}")
        return (flags | {meanings[letter] for letter in on}) - {meanings[letter] for letter in off}

    def repeated(self, node: Node) -> Node:
        repeats = 0
        while match := self.take(r"[?*+]|\{(\d{1,5})\}|\{(?!,\})(\d{0,5}),(\d{0,5})\}"):
            counted, exact = len(match[0]) > 1, match[1] is not None
            if repeats > (_MAX_REPEATS if self.oniguruma else 0):
                self.refuse("a repeat of a repeat")
            if node.nullable and match[0] != "?":
                self.refuse("a repeat of something that may be empty")
            least = int(match[1] or match[2] or 0) if counted else int(match[0] == "+")
            if (most := match[1] or match[3]) and int(most) < max(least, 1):
                self.refuse(f"the repeat {match[0]}")
            # For Oniguruma, the + of {n,m}+ and the ? of {n}? are repeats of their own.
            lazy = not (self.oniguruma and exact) and self.take(r"\?")
            possessive = not lazy and not (self.oniguruma and counted) and self.take(r"\+")
            limit = int(most) if most else 1 if match[0] == "?" else None
            node = Node("repeat", (node,), least=least, most=limit, lazy=bool(lazy))
            node, repeats = Node("atomic", (node,)) if possessive else node, repeats + 1
        return node

    def atom(self, flags: frozenset[str], depth: int) -> Node:
        if self.take(r"\("):
            return self.group(flags, depth)
        previous, self.last_letter = self.last_letter, ""
        if match := self.take(r"[$^]|\\[AzbB]"):
            return self.anchor(match[0])
        if self.take(r"\."):
            return one_of(EVERYTHING if "dotall" in flags else EVERYTHING ^ _NEWLINE)
        if self.take(r"\["):
            return one_of(self.bracket("fold" in flags, depth))
        if self.take(r"[?*+]"):
            self.fail("nothing to repeat")
        if self.take(r"\{(?=[\d, ])"):
            self.refuse("this form of repeat")
        item = self.item("fold" in flags, bracketed=False)
        if not isinstance(item, str):
            return one_of(item)
        if "fold" not in flags:
            return one_of(charsets.single(item))
        self.last_letter = item.lower()
        if self.oniguruma and previous + self.last_letter in _LIGATURES:
            self.refuse(f"{previous + item!r} without regard to case")
        return one_of(self.folded(charsets.single(item)))

    def group(self, flags: frozenset[str], depth: int) -> Node:
        opening = "(?:"
        if match := self.take(r"\?(?:<?[=!]|>)"):
            opening = f"({match[0]}"
        elif match := self.take(r"\?([a-zA-Z-]*):"):
            flags = self.flags(flags, match[1])
        elif not self.take(r"\?P?<[A-Za-z_]\w*>") and (match := self.take(r"[?*].?")):
            self.refuse(f"({match[0]}")
        inner = self.alternatives(flags, depth + 1)
        if not self.take(r"\)"):
            self.fail("an unclosed (")
        if opening == "(?:":
            return inner
        if opening == "(?>":
            return Node("atomic", (inner,))
        return Node("behind" if "<" in opening else "ahead", (inner,), negated="!" in opening)

    def anchor(self, anchor: str) -> Node:
        if anchor in (r"\b", r"\B"):
            word, edge = charsets.word(self.oniguruma, bracketed=False), anchor == r"\b"
            return choice(
                sequence(look("behind", word), look("ahead", word, negated=edge)),
                sequence(look("behind", word, negated=True), look("ahead", word, negated=not edge)),
            )
        start = look("behind", EVERYTHING, negated=True)
        if self.oniguruma and anchor == "^":
            return choice(start, sequence(look("behind", _NEWLINE), look("ahead", EVERYTHING)))
        if self.oniguruma and anchor == "$":
            return look("ahead", EVERYTHING ^ _NEWLINE, negated=True)
        return start if anchor in ("^", r"\A") else look("ahead", EVERYTHING, negated=True)

    def bracket(self, fold: bool, depth: int) -> CharSet:
        """A class, whose [ has been read."""
        if depth > _MAX_DEPTH:
            self.refuse(f"more than {_MAX_DEPTH} nested classes")
        negated = self.take(r"\^")
        result, union, first = EVERYTHING, 0, True
        while first or not self.take(r"\]"):
            if match := self.take(r"\[:\^?[a-z]+:\]" if self.oniguruma else r"\[:\^?[a-z]+:\]|--|~~"):
                self.refuse(f"{match[0]} in a class")
            if self.take("&&"):
                if fold or not union or self.take(r"\]"):
                    self.refuse("this form of &&")
                result, union = result & union, 0
            elif self.take(r"\["):
                if fold:
                    self.refuse("a nested class without regard to case")
                union |= self.bracket(fold, depth + 1)
            else:
                union |= self.span(fold)
            first = False
        return (result & union) ^ (EVERYTHING if negated else 0)

    def span(self, fold: bool) -> CharSet:
        """One member of a class: a character, a range or an escape."""
        low = high = self.item(fold, bracketed=True)
        if self.take(r"-(?![]-])"):
            high = EVERYTHING if self.take(r"\[") else self.item(fold, bracketed=True)
            if not isinstance(low, str) or not isinstance(high, str):
                self.refuse("a range that ends in a class")
            if low > high:
                self.fail("a reversed range")
        if not isinstance(low, str):
            return low
        members = charsets.between(low, str(high))
        return self.folded(members) if fold else members

    def item(self, fold: bool, bracketed: bool) -> str | CharSet:
        """A character, or the set that an escape stands for."""
        if match := self.take(r"\\x\{([0-9a-fA-F]{1,6})\}|\\u([0-9a-fA-F]{4})|\\x([0-9a-fA-F]{2})"):
            code = int(match[1] or match[2] or match[3], 16)
            if self.oniguruma and match[3] and code > 0x7F:
                self.refuse("an escape for part of a UTF-8 character")
            if code > 0x10FFFF or 0xD800 <= code < 0xE000:
                self.fail("an escape that is no character")
            return chr(code)
        if match := self.take(r"\\([pP])(?:\{([^}]*)\}" + (")" if self.oniguruma else "|([A-Z]))")):
            members = charsets.named(match[match.lastindex or 2])
            if members is None:
                self.refuse(match[0])
            if fold and charsets.has_case(members):
                self.refuse(f"{match[0]} without regard to case")
            return members ^ (EVERYTHING if match[1] == "P" else 0)
        if match := self.take(r"\\([dswDSW])"):
            kind = match[1].lower()
            if kind == "w" and fold and bracketed and self.oniguruma:
                self.refuse(f"{match[0]} in a class without regard to case")
            members = charsets.word(self.oniguruma, bracketed) if kind == "w" else charsets.shorthand(kind)
            return members ^ (EVERYTHING if match[1].isupper() else 0)
        if match := self.take(r"\\(.)"):
            char = match[1]
            if char not in _CONTROLS and (char.isalnum() or (char in "<>" and not self.oniguruma)):
                self.refuse(match[0])
            return _CONTROLS.get(char, char)
        if match := self.take(r"[^\\]"):
            return match[0]
        self.fail("an unexpected end")

    def folded(self, members: CharSet) -> CharSet:
        if charsets.has_case(members & ~charsets.ASCII):
            self.refuse("a letter beyond ASCII without regard to case")
        return charsets.fold_ascii(members)
