"""S3 as an fsspec file system, over botocore.

Unlike s3fs it caches no listing, reads no byte ahead, never creates a bucket, and needs no event
loop. It takes s3fs's options for credentials and endpoints from fsspec's configuration. Every
failure is an OSError.
"""

import contextlib
import functools
import io
import json
import os
import re
import threading
from collections.abc import Iterator
from typing import Any

import fsspec
from fsspec.spec import AbstractBufferedFile

PART_BYTES = 32 * 2**20  # of an upload. S3 takes 10,000 parts.
READ_ATTEMPTS = 3
CHANGED = "it changed while it was read"
NO_CREDENTIALS = (
    "no AWS credentials were found; each process needs its own, from AWS_ACCESS_KEY_ID and "
    "AWS_SECRET_ACCESS_KEY, a profile in ~/.aws, or a role"
)
_connecting = threading.Lock()


class S3FileSystem(fsspec.AbstractFileSystem):
    protocol = ("s3", "s3a")
    cachable = False

    def info(self, path: str, **kwargs: Any) -> dict[str, Any]:
        path = self._strip_protocol(path)
        key, found, denied = path.partition("/")[2], None, None
        try:
            head = self.call("head_object", path) if key else None
            found = head and _file_info(path, head["ContentLength"], head.get("ETag"))
        except FileNotFoundError:
            pass
        except PermissionError as error:
            denied = error
        if found and found["size"]:
            return found
        # Some tools mark a folder with an empty object of its name. The answer to HEAD has no
        # body, so it is also a listing that tells a missing bucket or a wrong key.
        with contextlib.suppress(*([PermissionError] if found else [])):
            if not key or self._first_key(path, f"{key}/"):
                return _folder_info(path)
        if found:
            return found
        # A role that may list only some folders is denied a key that does not exist.
        if denied and self._first_key(path, key) == key:
            raise denied
        raise FileNotFoundError("there is no such file")

    def ls(self, path: str, detail: bool = True, **kwargs: Any) -> list[Any]:
        found = self.find(path, maxdepth=1, withdirs=True, detail=True)
        return list(found.values() if detail else found)

    def find(
        self,
        path: str,
        maxdepth: int | None = None,
        withdirs: bool = False,
        detail: bool = False,
        prefix: str = "",
    ) -> Any:
        """One request for 1,000 keys, however many folders they are in."""
        path = self._strip_protocol(path)
        bucket, _, key = path.partition("/")
        query = {"Prefix": f"{key}/{prefix}" if key else prefix}
        if maxdepth == 1:
            query["Delimiter"] = "/"
        files, folders = {}, set()
        while True:
            page = self.call("list_objects_v2", bucket, **query)
            folders |= {f"{bucket}/{one['Prefix'][:-1]}" for one in page.get("CommonPrefixes", ())}
            for one in page.get("Contents", ()):
                name = f"{bucket}/{one['Key']}"
                if not name.endswith("/"):
                    files[name] = _file_info(name, one["Size"], one.get("ETag"))
                while len(name := name.rpartition("/")[0]) > len(path):
                    folders.add(name)
            if not page.get("IsTruncated"):
                break
            query["ContinuationToken"] = page["NextContinuationToken"]
        if withdirs:
            folders -= {name for name, info in files.items() if info["size"]}
            files |= {name: _folder_info(name) for name in folders}
        return files if detail else sorted(files)

    def cat_file(
        self, path: str, start: int | None = None, end: int | None = None, **kwargs: Any
    ) -> bytes:
        """Given `etag`, it fails if the object is no longer that one."""
        query = {"IfMatch": kwargs["etag"]} if kwargs.get("etag") else {}
        if start or end:
            query["Range"] = f"bytes={start or 0}-{end - 1 if end else ''}"
        with _as_os_errors(path):
            errors = _botocore().exceptions
            # botocore repeats a request that fails, but not one whose body breaks off.
            for _ in range(READ_ATTEMPTS - 1):
                body = self.call("get_object", path, **query)["Body"]
                with contextlib.suppress(errors.HTTPClientError, errors.IncompleteReadError):
                    return body.read()
            return self.call("get_object", path, **query)["Body"].read()

    def _open(self, path: str, mode: str = "rb", **kwargs: Any) -> "S3File":
        if mode != "rb":
            raise OSError("an object is written with `upload`")
        return S3File(self, path, **kwargs)

    def open_listed(self, path: str, size: int, etag: str | None) -> "S3File":
        """An object whose size is known, so that the only requests are one for each read."""
        file = S3File(self, path, cache_type="none", size=size)
        file.details = _file_info(path, size, etag)
        return file

    def rm_file(self, path: str) -> None:
        self.call("delete_object", path)

    @contextlib.contextmanager
    def upload(self, path: str) -> Iterator[Any]:
        """The object appears whole when the block ends, or not at all. Nothing is deleted."""
        # A role may be allowed to write and nothing else.
        with contextlib.suppress(FileNotFoundError, PermissionError):
            if self.info(path)["type"] != "file":
                raise OSError("it is not a regular file")
        upload = _ObjectWriter(self, path)
        try:
            yield upload
            upload.finish()
        except BaseException:
            upload.abort()
            raise

    def delta_options(self, path: str) -> dict[str, str]:
        """For deltalake's own client, so that it looks for no endpoint or credentials itself."""
        client, credentials = self._connection()
        options = {"aws_region": client.meta.region_name, "aws_skip_signature": "true"}
        # botocore follows a bucket to its region, which deltalake must be told.
        bucket, _, key = self._strip_protocol(path).partition("/")
        listing = self.call("list_objects_v2", bucket, Prefix=f"{key}/" if key else "", MaxKeys=1)
        if region := listing["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region"):
            options["aws_region"] = region
        elif options["aws_region"] in (None, "aws-global"):
            options["aws_region"] = "us-east-1"
        endpoint = client.meta.endpoint_url
        if not re.fullmatch(r"https://s3(\.[\w-]+)?\.amazonaws\.com", endpoint):
            options |= {"aws_endpoint_url": endpoint, "aws_allow_http": "true"}
        if credentials:
            with _as_os_errors(path):
                now = credentials.get_frozen_credentials()
            del options["aws_skip_signature"]
            options |= {
                "aws_access_key_id": now.access_key,
                "aws_secret_access_key": now.secret_key,
            }
            if now.token:
                options["aws_session_token"] = now.token
        return options

    def call(self, operation: str, path: str, **query: Any) -> dict[str, Any]:
        bucket, _, key = self._strip_protocol(path).partition("/")
        query |= {"Bucket": bucket, "Key": key} if key else {"Bucket": bucket}
        extra = dict(self.storage_options.get("s3_additional_kwargs") or {})
        if _is_set(self.storage_options.get("requester_pays")):
            extra["RequestPayer"] = "requester"
        with _as_os_errors(path):
            client = self._connection()[0]
            name = client.meta.method_to_api_mapping[operation]
            allowed = client.meta.service_model.operation_model(name).input_shape.members
            query |= {option: value for option, value in extra.items() if option in allowed}
            return getattr(client, operation)(**query)

    def _first_key(self, path: str, prefix: str) -> str | None:
        page = self.call("list_objects_v2", path.partition("/")[0], Prefix=prefix, MaxKeys=1)
        return next((one["Key"] for one in page.get("Contents", ())), None)

    def _connection(self) -> tuple[Any, Any]:
        variables = frozenset((name, os.environ[name]) for name in os.environ if name[:4] == "AWS_")
        with _connecting:
            return _connect(json.dumps(self.storage_options), variables, os.getpid())


def _botocore() -> Any:
    """Imported late, so that a worker without it can still take a task and say what it lacks."""
    try:
        import botocore.config
        import botocore.session
    except ImportError:
        raise OSError("S3 needs its extra: pip install '.[s3]' in a clone") from None
    return botocore


@functools.lru_cache(maxsize=4)
def _connect(as_json: str, variables: frozenset[tuple[str, str]], pid: int) -> tuple[Any, Any]:
    """A client and its credentials. It is made anew when AWS's variables or the process change."""
    botocore, options = _botocore(), json.loads(as_json)
    session = botocore.session.Session(profile=options.get("profile"))
    arguments = {"endpoint_url": options.get("endpoint_url"), **options.get("client_kwargs", {})}
    arguments.setdefault("use_ssl", _is_set(options.get("use_ssl", True)))
    names = {"key": "access_key_id", "secret": "secret_access_key", "token": "session_token"}
    keys = [arguments.pop(f"aws_{name}", None) or options.get(ours) for ours, name in names.items()]
    config = {"connect_timeout": 10, "max_pool_connections": 64, **options.get("config_kwargs", {})}
    credentials = None
    if _is_set(options.get("anon")):
        config["signature_version"] = botocore.UNSIGNED
    else:
        if keys[0]:
            session.set_credentials(*keys)
        if (credentials := session.get_credentials()) is None:
            raise OSError(NO_CREDENTIALS)
    client = session.create_client("s3", config=botocore.config.Config(**config), **arguments)
    return client, credentials


class S3File(AbstractBufferedFile):
    def _fetch_range(self, start: int, end: int) -> bytes:
        end = min(end, self.size)
        etag = self.details["ETag"]
        return self.fs.cat_file(self.path, start, end, etag=etag) if start < end else b""


class _ObjectWriter(io.RawIOBase):
    """One request for a small object, and a multipart upload for a large one."""

    def __init__(self, system: S3FileSystem, path: str) -> None:
        self._call = functools.partial(system.call, path=path)
        self._pending, self._position = bytearray(), 0
        self._id: str | None = None
        self._parts: list[dict[str, Any]] = []

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def write(self, content: Any) -> int:
        view = memoryview(content).cast("B")
        for start in range(0, len(view), PART_BYTES):
            self._pending += view[start : start + PART_BYTES]
            if len(self._pending) >= PART_BYTES:
                self._send_part()
        self._position += len(view)
        return len(view)

    def begin(self) -> None:
        """Fails if the object may not be written. An upload is invisible until it is finished."""
        self._id = self._id or self._call("create_multipart_upload")["UploadId"]

    def finish(self) -> None:
        if self._id is None:
            self._call("put_object", Body=bytes(self._pending))
            return
        if self._pending or not self._parts:
            self._send_part()
        parts = {"Parts": self._parts}
        self._call("complete_multipart_upload", UploadId=self._id, MultipartUpload=parts)

    def abort(self) -> None:
        if self._id:
            with contextlib.suppress(OSError):
                self._call("abort_multipart_upload", UploadId=self._id)

    def _send_part(self) -> None:
        self.begin()
        number = len(self._parts) + 1
        # Some stores need parts of one size, so what is over waits for the next.
        body = bytes(self._pending[:PART_BYTES])
        sent = self._call("upload_part", UploadId=self._id, PartNumber=number, Body=body)
        self._parts.append({"PartNumber": number, "ETag": sent["ETag"]})
        del self._pending[:PART_BYTES]


@contextlib.contextmanager
def _as_os_errors(path: str) -> Iterator[None]:
    errors = _botocore().exceptions
    try:
        yield
    except errors.ClientError as error:
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        code, text = (error.response.get("Error", {}).get(part) for part in ("Code", "Message"))
        if code == "NoSuchBucket":
            bucket = S3FileSystem._strip_protocol(path).partition("/")[0]
            raise OSError(f"there is no bucket {bucket!r}") from None
        if code in ("NoSuchKey", "404"):
            raise FileNotFoundError("there is no such file") from None
        if status in (412, 416):  # another ETag, or a range past the end
            raise OSError(CHANGED) from None
        # An expired token gets a 400, which has no other code in the answer to HEAD.
        kind = PermissionError if status == 403 or code == "400" else OSError
        raise kind(f"S3 answered {error.operation_name} with {code}: {text}") from None
    except OSError:
        raise
    except Exception as error:  # botocore's own, urllib3's, and those of a bad configuration
        raise OSError(str(error)) from None


def _file_info(name: str, size: int, etag: str | None) -> dict[str, Any]:
    return {"name": name, "size": size, "type": "file", "ETag": etag}


def _folder_info(name: str) -> dict[str, Any]:
    return {"name": name, "size": 0, "type": "directory"}


def _is_set(option: object) -> bool:
    """fsspec gives an option from the environment as text."""
    return str(option).lower() in ("true", "1")
