"""What keeps the machine's other users out of a local cluster, which runs any code it is sent."""

import contextlib
import os
import ssl
import stat
import tempfile
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import dask.config
from distributed.security import Security

from gpuhist_dist.errors import StorageError


def new_credentials() -> str:
    """A private key and its self-signed certificate, in PEM, for one cluster.

    Dask's `Security.temporary` would expire after a year, under a service that is still running.
    """
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "gpuhist local cluster")])
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=datetime(1970, 1, 1, tzinfo=UTC),
        not_valid_after=datetime(9999, 12, 31, tzinfo=UTC),
    ).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return (secret + certificate.public_bytes(pem)).decode()


class LocalSecurity(Security):
    """Both ends of every connection must hold the same credentials."""

    def __init__(self, credentials: str) -> None:
        self.credentials = credentials
        super().__init__(
            require_encryption=True,
            tls_ca_file=credentials[credentials.index("-----BEGIN CERTIFICATE") :],
            **{
                f"tls_{role}_{part}": credentials
                for role in ("client", "scheduler", "worker")
                for part in ("cert", "key")
            },
        )

    def get_connection_args(self, role: str) -> dict[str, Any]:
        return _with_our_sockets(super().get_connection_args(role))

    def get_listen_args(self, role: str) -> dict[str, Any]:
        return _with_our_sockets(super().get_listen_args(role))


def _with_our_sockets(arguments: dict[str, Any]) -> dict[str, Any]:
    arguments["ssl_context"].sslsocket_class = _Socket
    return arguments


def _clearing_errors(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(link: ssl.SSLSocket, *arguments: Any, **options: Any) -> Any:
        try:
            return method(link, *arguments, **options)
        except OSError as error:
            if not isinstance(error, ssl.SSLError):
                # Python has no call that clears OpenSSL's errors, but this failure does it.
                with contextlib.suppress(ssl.SSLError):
                    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("none")
            raise

    return call


class _Socket(ssl.SSLSocket):
    """With a recent OpenSSL, a broken connection's error stays in the thread's queue, and Python
    then raises it on a healthy connection (https://github.com/python/cpython/issues/148594)."""

    read = _clearing_errors(ssl.SSLSocket.read)
    send = _clearing_errors(ssl.SSLSocket.send)
    do_handshake = _clearing_errors(ssl.SSLSocket.do_handshake)


def private_config() -> dict[str, Any]:
    """Dask's settings for what TLS does not cover: its HTTP ports and its scratch folder."""
    return {
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
        "temporary-directory": dask.config.get("temporary-directory") or _private_folder(),
    }


def _private_folder() -> str:
    """Dask imports modules from its scratch folder, and by default all users share that.

    The name is fixed, so that Dask finds and removes what a killed cluster has left.
    """
    folder = Path(tempfile.gettempdir(), f"gpuhist-user-{os.getuid()}")
    folder.mkdir(0o700, exist_ok=True)
    found = folder.lstat()
    if found.st_uid != os.getuid() or stat.S_IMODE(found.st_mode) & 0o022:
        raise StorageError(f"others can write to {folder}; remove it, or set TMPDIR")
    return str(folder)
