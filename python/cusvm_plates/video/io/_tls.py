"""Gives FFmpeg and Python's ssl module the same trusted certificates."""

import contextlib
import functools
import os
import socket
import ssl
import tempfile
import weakref
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from cusvm_plates.files import PathLike

TLS_PORTS = {"https": 443, "rtsps": 322, "rtmps": 443}
# A Python that brings its own OpenSSL does not know the operating system's bundle.
SYSTEM_BUNDLE_PATHS = ["/etc/ssl/certs/ca-certificates.crt", "/etc/ssl/cert.pem"]


class TrustStore:
    """The certificates in the PEM file `certificate`, or else those that the system trusts."""

    def __init__(self, certificate: PathLike | None) -> None:
        self._certificate = certificate
        if certificate is not None:
            try:
                self._create_context(certificate)
            except OSError as error:
                cause = "it is not in PEM format" if isinstance(error, ssl.SSLError) else None
                raise ValueError(
                    f"Cannot read the certificate {certificate}: {cause or error.strerror}."
                ) from None

    @functools.cached_property
    def context(self) -> ssl.SSLContext:
        return self._create_context(self._bundle_path)

    def prepare_connection(self, url: str, timeout: float) -> dict[str, str]:
        """Return FFmpeg's TLS options for `url`, and configure `context` to match them.

        A camera's certificate rarely names its address. So the host name is not checked if the
        server presents a certificate that is itself in the file `certificate`.
        """
        options, parts = {"tls_verify": "1", "ca_file": self._bundle_path}, urlsplit(url)
        if self._certificate is None or parts.scheme not in TLS_PORTS:
            return options
        self.context.check_hostname = False
        address = parts.hostname, parts.port or TLS_PORTS[parts.scheme]
        with (
            socket.create_connection(address, timeout) as connection,
            self.context.wrap_socket(connection, server_hostname=parts.hostname) as tls_connection,
        ):
            peer_pem = ssl.DER_cert_to_PEM_cert(tls_connection.getpeercert(binary_form=True) or b"")
            if b"".join(peer_pem.encode().split()) in b"".join(
                Path(self._certificate).read_bytes().split()
            ):
                return options | {"verifyhost": _get_subject_name(tls_connection.getpeercert())}
        self.context.check_hostname = True
        return options

    @functools.cached_property
    def _bundle_path(self) -> str:
        """The path of one file with all certificates, because FFmpeg accepts only one."""
        if self._certificate is not None:
            return os.path.abspath(self._certificate)
        descriptor, path = tempfile.mkstemp(".pem")
        weakref.finalize(self, Path(path).unlink, missing_ok=True)
        with open(descriptor, "wb") as bundle:
            bundle.write(b"\n".join(_read_system_certificates()))
        return path

    @staticmethod
    def _create_context(bundle_path: PathLike) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=bundle_path)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # FFmpeg does not apply these checks.
        return context


def _read_system_certificates() -> list[bytes]:
    """Return PEM data from the operating system's store, SSL_CERT_FILE and SSL_CERT_DIR."""
    defaults = ssl.get_default_verify_paths()
    hashed_paths = Path(defaults.capath).glob("*.[0-9]") if defaults.capath else ()
    certificates = [
        ssl.DER_cert_to_PEM_cert(certificate).encode()
        for certificate in ssl.create_default_context().get_ca_certs(binary_form=True)
    ]
    for path in filter(None, [defaults.cafile, *SYSTEM_BUNDLE_PATHS, *hashed_paths]):
        with contextlib.suppress(OSError):
            certificates.append(Path(path).read_bytes())
    return certificates


def _get_subject_name(certificate: Any) -> str:
    """Return a host name that `certificate`, a result of `getpeercert`, is valid for."""
    subject = [field for fields in certificate["subject"] for field in fields]
    names = [*certificate.get("subjectAltName", ()), *subject]
    return next((name for kind, name in names if kind in ("DNS", "IP Address", "commonName")), "")
