"""moto's S3 server on loopback, which here also counts what it serves and knows a few roles."""

import contextlib
import logging
import re
import threading
import uuid
from typing import NamedTuple

from moto.core import DEFAULT_ACCOUNT_ID
from moto.moto_server.werkzeug_app import create_backend_app
from moto.s3.models import s3_backends
from werkzeug import Request, Response
from werkzeug.serving import make_server

DENIED = "<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"


class Served(NamedTuple):
    method: str
    path: str
    role: str | None
    size: int


class S3Server:
    """A request's role is its access key. Each role but "admin" lacks some right."""

    def __init__(self):
        self._moto = create_backend_app("s3")
        self._store = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
        self.served = []
        self.bodies_to_cut = 0
        self.fails = lambda request: False

    @contextlib.contextmanager
    def running(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        server = make_server("127.0.0.1", 0, self._answer, threaded=True)
        self.url = f"http://127.0.0.1:{server.port}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield self
        finally:
            server.shutdown()
            server.server_close()

    def variables(self):
        """With these, no client has a reason to call any other address."""
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": "admin",
            "AWS_SECRET_ACCESS_KEY": "secret",
            "AWS_CONFIG_FILE": "/dev/null",
            "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
            "BOTO_CONFIG": "/dev/null",
            "AWS_MAX_ATTEMPTS": "1",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def new_bucket(self):
        return "s3://" + self._store.create_bucket(f"b{uuid.uuid4().hex[:8]}", "us-east-1").name

    def buckets(self):
        return set(self._store.buckets)

    def put(self, url, content):
        self._store.put_object(*url.removeprefix("s3://").split("/", 1), content)

    def put_folder(self, url, folder):
        for path in filter(lambda path: path.is_file(), folder.rglob("*")):
            self.put(f"{url}/{path.relative_to(folder)}", path.read_bytes())

    def contents(self, bucket):
        keys = self._store.get_bucket(bucket.removeprefix("s3://")).keys
        return {name: keys[name].value for name in keys}

    def unfinished_uploads(self, bucket):
        return len(self._store.get_bucket(bucket.removeprefix("s3://")).multiparts)

    def _answer(self, environ, start):
        request = Request(environ)
        signed = re.search(r"Credential=([^/]+)", request.headers.get("Authorization", ""))
        role = signed and signed[1]
        if _is_denied(role, request) or self.fails(request):
            request.get_data()
            response = Response(DENIED, 403)
        else:
            response = Response.from_app(self._moto, environ, buffered=True)
            if role == "team" and response.status_code == 404:
                response = Response(DENIED, 403)  # as S3 answers those who may not list it all
        if self.bodies_to_cut:
            self.bodies_to_cut -= 1
            response.response = [response.get_data()[:-1]]  # less than its Content-Length
        size = len(response.get_data()) if request.method == "GET" else 0
        self.served.append(Served(request.method, request.path, role, size))
        return response(environ, start)


def _is_denied(role, request):
    reads = request.method in ("GET", "HEAD")
    if role == "team":
        return not (request.args.get("prefix") or request.path.split("/", 2)[-1]).startswith(
            "team/"
        )
    if role == "no-delete":
        return request.method == "DELETE" or "delete" in request.args
    return {"read-only": not reads, "write-only": reads}.get(role, False)
