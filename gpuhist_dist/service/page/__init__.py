"""The web page. It holds no data: it asks for a token, and calls the API as any client does.

`main.js` chooses a view by the address. The browser loads the modules as they are, without a build.
"""

import functools
from importlib import resources
from pathlib import PurePath

from fastapi import APIRouter, HTTPException, Response

POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}

routes = APIRouter(include_in_schema=False)


@functools.cache
def _files() -> dict[str, bytes]:
    found = resources.files(__name__).iterdir()
    return {one.name: one.read_bytes() for one in found if PurePath(one.name).suffix in MEDIA_TYPES}


@routes.get("/page/{name}")
async def get_page_file(name: str) -> Response:
    if name not in _files():
        raise HTTPException(404)
    headers = {"Content-Security-Policy": POLICY}
    return Response(_files()[name], 200, headers, MEDIA_TYPES[PurePath(name).suffix])


@routes.get("/")
async def get_page() -> Response:
    return await get_page_file("index.html")
