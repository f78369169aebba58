"""The data roots, outside which a job can neither read nor write."""

import os
import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from gpuhist_dist.errors import ParameterError

URL = re.compile(r"([a-z][a-z0-9+.-]*)://([^/]+)(.*)", re.DOTALL)
LOCAL = re.compile(r"^(file|local)://")
# An object store may take these as an escape or a query, and so reach a key outside the root.
URL_METACHARACTERS = re.compile(r"[\\?#;\x00-\x1f]|%(2e|2f|5c|25)", re.IGNORECASE)


@dataclass(frozen=True)
class DataRoots:
    roots: tuple[str, ...]  # folders with their links followed, and URLs without a last slash
    state_folder: Path  # closed to jobs, even if it lies within a root

    @classmethod
    def from_options(cls, given: Iterable[str], state_folder: Path) -> Self:
        roots = []
        for root in (LOCAL.sub("", root) for root in given):
            if URL.fullmatch(root) and "::" not in root:
                roots.append(_normal_url(root))
            elif (folder := Path(root).expanduser()).is_dir():
                roots.append(os.path.realpath(folder))
            else:
                raise ParameterError(f"--data-root {root} is neither a folder nor a URL")
        return cls(tuple(dict.fromkeys(roots)), state_folder.resolve())

    def confine(self, location: str, field: str) -> str:
        """The location to use in place of a job's. A relative one counts from the first root."""
        path = LOCAL.sub("", location)
        if "://" not in path and not path.startswith("/"):
            path = f"{self.roots[0]}/{path}"
        if "::" in path:  # fsspec would take it for a chain of file systems
            allowed = False
        elif "://" in path:
            allowed = bool(URL.fullmatch(path)) and self._contains_url(path := _normal_url(path))
        else:
            # `..` is removed before links are followed, both here and in the path that is used.
            allowed = self._contains(path := posixpath.normpath(path))
        if not allowed:
            roots = ", ".join(self.roots)
            raise ParameterError(f"{field}: {location!r} is outside the data roots ({roots})")
        return path

    def check_files(self, location: str, paths: Iterable[str]) -> None:
        """Refuse the files that a confined folder or glob led to, if any is behind a link."""
        if "://" in location:
            return
        for path in map(Path, paths):
            if not self._contains(path):
                # The message stops at the link, so that it reveals no name outside the roots.
                while not self._contains(path.parent) and path != path.parent:
                    path = path.parent
                raise ParameterError(f"{str(path)!r} leads outside the data roots")

    def _contains(self, path: str | Path) -> bool:
        real = Path(os.path.realpath(path))
        return any(map(real.is_relative_to, self.roots)) and not real.is_relative_to(
            self.state_folder
        )

    def _contains_url(self, url: str) -> bool:
        inside = any(f"{url}/".startswith(f"{root}/") for root in self.roots if "://" in root)
        return inside and not URL_METACHARACTERS.search(url)


def _normal_url(url: str) -> str:
    scheme, _, rest = url.partition("://")
    host, _, path = rest.partition("/")
    return f"{scheme}://{host}{posixpath.normpath('/' + path.lstrip('/'))}".rstrip("/")
