"""Writes parameters.md from the definitions: python docs/write_parameters.py."""

import typing
from pathlib import Path

from gpuhist_dist.params import ALIASES, EXECUTION_PARAMS, Params

PAGE = Path(__file__).with_name("parameters.md")
HEAD = """# Parameters

Names and meanings are XGBoost's. A name that is not here is an error, which suggests the nearest;
for one that XGBoost itself ignores, it is [a warning](migrating.md#what-is-refused).
This page is generated from `gpuhist_dist/params.py` by `python docs/write_parameters.py`.
"""


def row(name: str) -> str:
    field = Params.model_fields[name]
    names = ", ".join(f"`{n}`" for n in [name, *(a for a, main in ALIASES.items() if main == name)])
    default = "unset" if field.default in (None, ()) else f"`{field.default}`"
    meaning = " ".join((field.description or "").split())
    if typing.get_origin(field.annotation) is typing.Literal:
        values = [f"`{value}`" for value in typing.get_args(field.annotation)]
        meaning += f" One of {', '.join(values)}." * (len(values) > 1)
    return f"| {names} | {default} | {meaning} |\n"


def page() -> str:
    text = HEAD
    for title, execution in (
        ("What is learnt", False),
        ("How it runs: no effect on the model", True),
    ):
        names = [name for name in Params.model_fields if (name in EXECUTION_PARAMS) == execution]
        text += f"\n## {title}\n\n| Name | Default | Meaning |\n|---|---|---|\n"
        text += "".join(map(row, names))
    return text


if __name__ == "__main__":
    PAGE.write_text(page())
