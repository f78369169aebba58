"""The web page. It holds no data: it asks for the token, and calls the API as any client does."""

import base64
import functools
import hashlib
from importlib import resources


@functools.cache
def build_page() -> tuple[str, str]:
    """One document, and the policy that lets it run its own script and nothing else."""
    files = resources.files(__name__)
    html, style, chart, script = (
        (files / name).read_text("utf-8")
        for name in ("index.html", "page.css", "chart.js", "page.js")
    )
    script = chart + script
    policy = (
        f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    )
    for tag, text in (("style", style), ("script", script)):
        html = html.replace(f"<{tag}></{tag}>", f"<{tag}>{text}</{tag}>")
    return html, policy


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
