"""The record of the released Python names, and of the types that they take or return.

A type that is not exported may be renamed or moved, so its subject is the way to it: `wattherd.site:Site > tariff` is
the type of that attribute, and `wattherd.nodes:open_switch > inbox` of that argument. A method has `name.return`.
"""

import ast
import contextlib
import dataclasses
import functools
import importlib
import inspect
import pkgutil
import textwrap
import typing

from pydantic import BaseModel

from tests.released.record_files import REQUIRED

PACKAGES = ("wattherd", "wattherd_scheduler", "wattherd_firmware")
DOCUMENTED = ("wattherd.simulation.outcome:Series", "wattherd.site.limits:Limit")
"""What the docs and examples import, beside the names in an `__all__`."""
ENTRY_POINTS = ("wattherd.cli:main", "wattherd_firmware.main:main")
"""What the installed `wattherd` script and a board's main.py import."""
PICKLED = ("wattherd:TaskFailed", "wattherd.simulation:", "wattherd.site:", "wattherd.site.limits:")
"""A waiting function or a stored result may hold these, and a pickle names the module that defines each."""
PROTOCOL_METHODS = ("__enter__", "__exit__", "__call__", "__iter__", "__len__", "__getitem__")


def _is_ours(thing):
    return getattr(thing, "__module__", "").partition(".")[0] in PACKAGES


def product_classes(hint):
    """The product's classes that a type annotation mentions."""
    origin, inner = typing.get_origin(hint) or hint, hint if isinstance(hint, list) else typing.get_args(hint)
    if typing.get_origin(hint) is typing.Annotated:
        inner = inner[:1]
    own = [origin] if isinstance(origin, type) and _is_ours(origin) else []
    return list(dict.fromkeys(own + [found for each in inner for found in product_classes(each)]))


def _fields(kind):
    if issubclass(kind, BaseModel):
        return list(kind.model_fields)
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return list(getattr(kind, "_fields", ()))


@functools.cache
def _members(kind):
    """The public attributes and methods that the product's own classes define, or set on `self`."""
    names = set(_fields(kind))
    for base in filter(_is_ours, kind.__mro__):
        names.update(vars(base), inspect.get_annotations(base))
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(base)))):
            if (
                isinstance(node, ast.Attribute)
                and isinstance(node.ctx, ast.Store)
                and ast.unparse(node.value) == "self"
            ):
                names.add(node.attr)
    names -= {"model_config", "model_post_init"}
    return sorted(name for name in names if not name.startswith("_") or name in PROTOCOL_METHODS)


def _methods(kind):
    members = {name: inspect.getattr_static(kind, name, None) for name in _members(kind)}
    functions = (name for name, each in members.items() if inspect.isfunction(getattr(each, "__func__", each)))
    return {name: getattr(kind, name) for name in functions}


def _hints(thing):
    """The annotations of a function's arguments and result, or of all that a class takes, holds and returns."""
    if not isinstance(thing, type):
        return typing.get_type_hints(thing) if inspect.isfunction(getattr(thing, "__func__", thing)) else {}
    hints = {f"__init__.{name}": hint for name, hint in _hints(thing.__init__).items() if not _fields(thing)}
    hints |= {name: hint for name, hint in typing.get_type_hints(thing).items() if name in _members(thing)}
    for name in _members(thing):
        member = inspect.getattr_static(thing, name, None)
        if isinstance(member, property | functools.cached_property):
            hints[name] = _hints(getattr(member, "fget", None) or member.func).get("return")
    for name, method in _methods(thing).items():
        hints |= {f"{name}.{argument}": hint for argument, hint in _hints(method).items()}
    return hints


def _arguments(function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    items = {}
    for place, each in enumerate(parameters, 1):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            items["(*)" if each.kind == each.VAR_POSITIONAL else "(**)"] = set()
            continue
        facts = set() if each.kind == each.KEYWORD_ONLY else {f"place {place}"}
        if each.default is each.empty:
            facts.add(REQUIRED)
        elif isinstance(each.default, str | int | float | None):
            facts.add(f"default {each.default!r}")
        items[f"({place if each.kind == each.POSITIONAL_ONLY else each.name})"] = facts
    return items


def _describe(thing, is_exported):
    if not isinstance(thing, type):
        return _arguments(thing) if inspect.isfunction(thing) else {}
    items = {f".{name}": set() for name in _members(thing)}
    for name, method in _methods(thing).items():
        if name not in PROTOCOL_METHODS:
            items |= {f".{name}{argument}": facts for argument, facts in _arguments(method).items()}
    if bases := {
        base.__name__ for base in thing.__mro__[:-1] if base.__module__.startswith(("builtins", "concurrent"))
    }:
        items["is a"] = bases
    if issubclass(thing, BaseModel):  # its arguments are the site file's keys, which have their own record
        return items
    if _fields(thing) or (is_exported and inspect.isfunction(thing.__init__) and _is_ours(thing.__init__)):
        items |= _arguments(thing)
    return items


def _resolve(subject):
    name, *steps = subject.split(" > ")
    things = [pkgutil.resolve_name(name)]
    for step in steps:
        things = [kind for thing in things for kind in product_classes(_hints(thing).get(step))]
    return things


def describe_names(subjects):
    """Describe what each subject leads to now. One that leads nowhere is left out."""
    record = {}
    for subject in subjects:
        with contextlib.suppress(ImportError, AttributeError):
            for thing in _resolve(subject):
                record[subject] = record.get(subject, {}) | _describe(thing, " > " not in subject)
    return record


def _exported():
    for package in map(importlib.import_module, PACKAGES):
        modules = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
        for name in (package.__name__, *(module.name for module in modules)):
            if "\n__all__ = " in importlib.util.find_spec(name).loader.get_source(name):
                yield from (f"{name}:{each}" for each in importlib.import_module(name).__all__)


def _is_within_reach(kind, owner, step):
    """A program cannot come by an instance of a class that is only ever an argument, unless it can stand in for it."""
    is_argument = not step.endswith("return") and ("." in step or not isinstance(owner, type))
    return not is_argument or bool(_fields(kind)) or typing.Protocol in kind.__bases__


def find_subjects():
    """The public names, the types that they take or return, and the types that those hold as data."""
    subjects = sorted([*_exported(), *DOCUMENTED, *ENTRY_POINTS], key=lambda name: not name.startswith(PICKLED))
    seen = {thing for subject in subjects for thing in _resolve(subject) if isinstance(thing, type)}
    for subject in subjects:  # it grows meanwhile, so each type is found by its shortest way
        for thing in _resolve(subject):
            for step, hint in _hints(thing).items():
                new = {kind for kind in product_classes(hint) if _is_within_reach(kind, thing, step)} - seen
                if new and (" > " not in subject or step in _fields(thing)):
                    seen |= new
                    subjects.append(f"{subject} > {step}")
    return subjects


def find_pickled_paths(subjects):
    things = (thing for subject in subjects if subject.startswith(PICKLED) for thing in _resolve(subject))
    paths = (f"{thing.__module__}:{thing.__qualname__}" for thing in things)
    return {path: {} for path in paths if path.startswith("wattherd.")}
