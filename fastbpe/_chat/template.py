"""A chat template, compiled in Jinja's sandbox with the names that transformers gives it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from functools import lru_cache
from types import BuiltinMethodType
from typing import Any, NoReturn

from jinja2 import TemplateError, TemplateSyntaxError, nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

_DICT_ATTRIBUTES = frozenset(dir(dict))
_LOOP_ATTRIBUTES = frozenset(("first", "last", "index", "index0", "previtem", "nextitem"))
_STR_METHODS = frozenset(("startswith", "endswith", "split", "strip", "lstrip", "rstrip", "replace"))


class Template:
    """Templates come with models and are not trusted. They must be given plain data only."""

    def __init__(self, source: str) -> None:
        try:
            tree = _SANDBOX.parse(source)
            # The strings that it looks for in a text, such as "</think>".
            self.keywords = tuple(sorted({word.strip() for word in _keywords(tree)} - {""}, key=_longest))
            self.names = frozenset(node.name for node in tree.find_all(nodes.Name))  # of its variables
            self._compiled = _SANDBOX.from_string(tree)
        except TemplateSyntaxError as error:
            raise ValueError(f"line {error.lineno} of the chat template: {error.message}") from None
        self._globals = dict(self._compiled.globals)

    def render(self, variables: Mapping[str, Any], **more: Any) -> str:
        compiled = self._compiled
        context = compiled.new_context({**self._globals, **variables, **more}, shared=True)
        try:
            return "".join(compiled.root_render_func(context))
        except (TemplateError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise ValueError(f"the chat template rejects the conversation: {error}") from None
        except RecursionError:
            raise ValueError("the chat template recurses too deeply") from None


@lru_cache(16)
def compiled_template(source: str) -> Template:
    """Compiling takes up to 0.1 s, and every unpickled trajectory needs its template."""
    return Template(source)


def _longest(word: str) -> tuple[int, str]:
    return -len(word), word


def _keywords(tree: nodes.Template) -> Iterator[str]:
    searched: list[nodes.Node] = []
    for call in tree.find_all(nodes.Call):
        if isinstance(call.node, nodes.Getattr) and call.node.attr in _STR_METHODS:
            searched += call.args[:1]
    searched += [node.args[0] for node in tree.find_all(nodes.Filter) if node.name == "replace" and node.args]
    for test in tree.find_all(nodes.Compare):
        if test.ops[0].op in ("in", "notin"):
            searched.append(test.expr)
    for node in searched:
        # A bare name is a key, as in `"tool_calls" in message`.
        if isinstance(node, nodes.Const) and isinstance(node.value, str) and not node.value.isidentifier():
            yield node.value


class _Generation(Extension):
    """Reads `{% generation %}` blocks, which write their body as it is."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


class _Namespace(Namespace):
    """One without private names, through which Python's protocols could be reached."""

    def __setitem__(self, name: str, value: Any) -> None:
        super().__setitem__(_public(name), value)


def _public(name: object) -> Any:
    if str(name).startswith("_"):
        raise SecurityError(f"a namespace cannot hold {name!r}")
    return name


def _namespace(*args: Any, **names: Any) -> _Namespace:
    return _Namespace({_public(name): value for name, value in dict(*args, **names).items()})


class _Sandbox(ImmutableSandboxedEnvironment):
    """The sandbox's checks take most of a rendering's time, so accesses that are always safe skip them."""

    def getattr(self, obj: Any, attribute: str) -> Any:
        kind = type(obj)
        if kind is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if (kind is LoopContext and attribute in _LOOP_ATTRIBUTES) or (
            kind is str and attribute in _STR_METHODS
        ):
            return getattr(obj, attribute)
        if kind is _Namespace and attribute in (values := object.__getattribute__(obj, "_Namespace__attrs")):
            return values[attribute]
        return super().getattr(obj, attribute)

    def call(self, context: Context, function: Any, /, *args: Any, **keywords: Any) -> Any:
        if function is _namespace or (
            isinstance(function, BuiltinMethodType) and type(function.__self__) is str
        ):
            keywords.pop("_loop_vars", None)
            keywords.pop("_block_vars", None)
            return function(*args, **keywords)
        return super().call(context, function, *args, **keywords)


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


_SANDBOX = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols])
_SANDBOX.filters["tojson"] = _to_json  # Jinja's own escapes HTML
_SANDBOX.globals.update(
    raise_exception=_raise_exception,
    namespace=_namespace,
    dict=lambda *args, **names: dict(*args, **names),  # the class would lend out its mutating methods
)
