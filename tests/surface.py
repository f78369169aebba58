"""The public interface as lines of text. `python -m tests.surface` writes them to surface.txt."""

import importlib
import inspect
import typing
from pathlib import Path

import fastapi
import typer.main

from gpuhist_dist.cli import app
from gpuhist_dist.jobs.spec import PredictJob, TrainJob, TuneJob
from gpuhist_dist.params import ALIASES, OBJECTIVES, Params
from gpuhist_dist.service.api import routes

PINNED = Path(__file__).with_name("surface.txt")
MODULES = [
    "",
    ".dask",
    ".client",
    ".callback",
    ".collective",
    ".config",
    ".core",
    ".interpret",
    ".mlflow",
    ".objective",
    ".plotting",
    ".sklearn",
    ".training",
]
SPECIAL = ("__getitem__", "__iter__", "__await__")


def public_names():
    """What each dotted name stands for."""
    found = {}
    for suffix in MODULES:
        module = importlib.import_module(f"gpuhist_dist{suffix}")
        # Only dir() has the estimators, which need scikit-learn.
        for name in dir(module) if "__dir__" in vars(module) else module.__all__:
            found[f"{module.__name__}.{name}"] = getattr(module, name)
    return found


def arguments(function):
    listed = inspect.signature(function).parameters.values()
    return [each.replace(annotation=each.empty) for each in listed if each.name != "self"]


def call(function):
    return str(inspect.Signature(arguments(function)))


def members(cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("gpuhist_dist")]
    if any("__init__" in vars(base) for base in ours):
        listed = arguments(cls.__init__)
        if all(each.kind >= each.KEYWORD_ONLY for each in listed):
            yield from (f"({each})" for each in listed)
        else:
            yield call(cls.__init__)
    for name in sorted({name for base in ours for name in vars(base)}):
        # scikit-learn adds set_fit_request and its kin to each class.
        if name in SPECIAL or not (name.startswith("_") or name.endswith("_request")):
            member = getattr(cls, name)
            yield f".{name}{call(member) if inspect.isfunction(member) else ''}"


def library():
    first_names = {}
    for name, thing in public_names().items():
        first_names.setdefault(id(thing), name)
    for name, thing in public_names().items():
        if first_names[id(thing)] != name:
            yield f"{name} = {first_names[id(thing)]}"
        elif inspect.isclass(thing):
            bases = [base for base in thing.__mro__[1:] if id(base) in first_names]
            root = [b for b in thing.__mro__[:-1] if b.__module__ == "builtins"][:1]
            yield f"class {name}: {' '.join(base.__name__ for base in bases + root)}".rstrip(": ")
            inherited = {line for base in bases for line in members(base)}
            yield from (name + line for line in members(thing) if line not in inherited)
        else:
            yield name + (call(thing) if callable(thing) else "")


def fields(kind, model):
    for name, field in model.model_fields.items():
        yield f"{kind} {name}" + ("" if field.is_required() else f"={field.default!r}")
        if typing.get_origin(field.annotation) is typing.Literal:
            yield from (f"{kind} {name} may be {one}" for one in typing.get_args(field.annotation))


def commands(command, name):
    yield name
    for each in command.params:
        default = f"={each.default!r}" if isinstance(each.default, int | float | str) else ""
        variable = f" ${each.envvar}" if each.envvar else ""
        yield f"{name} {' '.join(each.opts + each.secondary_opts)}{default}{variable}"
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {word}")


def http():
    service = fastapi.FastAPI()
    service.include_router(routes)
    description = service.openapi()
    for path, methods in description["paths"].items():
        for method, operation in methods.items():
            yield (route := f"{method.upper()} {path}")
            for each in operation.get("parameters", ()):
                if each["in"] != "path":
                    yield f"{route} {each['in']} {each['name']}"
    for name, schema in description["components"]["schemas"].items():
        if "ValidationError" not in name:  # FastAPI's own
            parts = [*schema.get("properties", ()), *schema.get("enum", ())]
            yield from (f"JSON {name}.{part}" for part in parts)


def surface():
    return [
        *library(),
        *fields("parameter", Params),
        *(f"parameter {alias} = {name}" for alias, name in ALIASES.items()),
        *(f"parameter objective may be {name}" for name in OBJECTIVES),
        *fields("train job", TrainJob),
        *fields("tune job", TuneJob),
        *fields("predict job", PredictJob),
        *commands(typer.main.get_command(app), "gpuhist"),
        *http(),
    ]


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()))
