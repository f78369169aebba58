"""An option that takes one value is refused when given two, in every command.

The parser itself would silently keep the last.
"""

import copy
from typing import Any

from typer.core import TyperGroup


class RefusingRepeats(TyperGroup):
    """The class of the top-level command, through which all others are reached."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        command: Any = self
        context, rest = ctx, args
        while rest and rest[0] in getattr(command, "commands", ()):
            name, *rest = rest
            command = command.commands[name]
            context = command.context_class(command, context, name, resilient_parsing=True)
        if command is not self:
            _check(command, context, rest)
        return super().resolve_command(ctx, args)


def _check(command: Any, context: Any, arguments: list[str]) -> None:
    """Parse the arguments for a copy of the command in which every option collects its values."""
    collecting = copy.copy(command)
    collecting.params = [copy.copy(one) for one in command.params]
    single = [
        one for one in collecting.params if one.param_type_name == "option" and not one.multiple
    ]
    for option in single:
        option.multiple = True
    given, _, _ = collecting.make_parser(context).parse_args(list(arguments))
    for option in single:
        first, *others = dict.fromkeys(given.get(option.name) or [None])
        if others and option.secondary_opts:
            context.fail(f"give either {option.opts[0]} or {option.secondary_opts[0]}, not both")
        if others:
            name = max(option.opts, key=len)
            context.fail(f"{name} takes one value, but is given {first!r} and {others[0]!r}")
