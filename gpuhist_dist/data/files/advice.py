"""Advice that names an option in the way in which the caller gives options.

    advise("use {missing} if it means missing", missing="NA")

gives `--missing 'NA'` in the command, `missing: 'NA'` in a job and `missing='NA'` in a call.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, Literal

from gpuhist_dist.errors import DataError

Naming = Literal["flag", "field", "keyword"]

SWITCHES = ("header", "decimal_comma", "drop_unlabelled", "all_rounds")

_naming: ContextVar[Naming] = ContextVar("option_naming", default="flag")


class ReadError(DataError):
    """`advice` and `values` are arguments of `advise`. They stay apart from the cause, since the
    worker that raises this does not know who called."""

    def __init__(self, cause: str, advice: str, values: dict[str, str] | None = None) -> None:
        super().__init__(cause, advice, values)
        self.cause, self.advice, self.values = cause, advice, values or {}
        self.naming: Naming = "flag"

    def __str__(self) -> str:
        return f"{self.cause}; {self.advice.format_map(_Options(self.naming, self.values))}"


@contextlib.contextmanager
def options_named_as(naming: Naming) -> Iterator[None]:
    token = _naming.set(naming)
    try:
        yield
    except ReadError as error:
        error.naming = naming
        raise
    finally:
        _naming.reset(token)


def advise(template: str, **values: str) -> str:
    """The template must hold no text of the user's: that goes into `values`."""
    return template.format_map(_Options(_naming.get(), values))


class _Options(dict[str, Any]):
    def __init__(self, naming: Naming, values: dict[str, str]) -> None:
        self._naming, self._values = naming, values

    def __missing__(self, option: str) -> str:
        name, value = option.removeprefix("no_"), self._values.get(option)
        if self._naming == "flag":
            flag = f"--{option.replace('_', '-')}"
            return (
                flag if value is None else f"{flag} {repr(value) if name == 'missing' else value}"
            )
        if name in SWITCHES:
            on = name == option
            return f"{name}={on}" if self._naming == "keyword" else f"{name}: {str(on).lower()}"
        if value is None:
            return f"the {self._naming} {name}"
        return f"{name}={value!r}" if self._naming == "keyword" else f"{name}: {value!r}"
