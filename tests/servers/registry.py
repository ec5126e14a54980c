"""Debian's docker-registry on the loopback, with a token service where one is wanted."""

import base64
import json
import re
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from paddock.adapters.settings import RegistrySettings
from tests.servers.running import free_port, listens, program, running

USER, PASSWORD = "paddock", "open-sesame-7391"
READER = "reader"
"""Has the same password, and the token service lets it only pull."""

_HTPASSWD = "paddock:$2y$04$M5WGhbhPzABOPNP7Ot0ZvuGWtcnkqp6Mo.ziOH2d1NlPW/jp4tfH6\n"


class TokenService:
    """`issued` lists the scopes of each token."""

    def __init__(self):
        self.issued = []
        self._key = rsa.generate_private_key(65537, 2048)
        name, now = x509.Name.from_rfc4514_string("CN=tokens"), datetime.now(UTC)
        self.certificate = (
            x509.CertificateBuilder(name, name, self._key.public_key(), 1, now - timedelta(1), now + timedelta(1))
            .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
            .sign(self._key, hashes.SHA256())
        )

    def answer(self, request):
        users = {f"Basic {base64.b64encode(f'{user}:{PASSWORD}'.encode()).decode()}": user for user in (USER, READER)}
        if (user := users.get(request.headers["Authorization"])) is None:
            return 401, {}, b""
        query = parse_qs(urlsplit(request.path).query)
        self.issued.append(scopes := query.get("scope", []))
        rights = {"pull", "push"} if user == USER else {"pull"}
        access = [
            {"type": kind, "name": name, "actions": sorted(rights.intersection(actions.split(",")))}
            for kind, name, actions in (scope.split(":") for scope in scopes)
        ]
        token = self.sign({"sub": user, "aud": query["service"][0], "access": access})
        return 200, {}, json.dumps({"token": token}).encode()

    def sign(self, claims, expired=False):
        issued = int(time.time()) - (7200 if expired else 0)
        chain = [base64.b64encode(self.certificate.public_bytes(serialization.Encoding.DER)).decode()]
        parts = {"alg": "RS256", "x5c": chain}, {**claims, "iss": "tokens", "nbf": issued, "exp": issued + 3600}
        signed = b".".join(_unpadded(json.dumps(part).encode()) for part in parts)
        return (signed + b"." + _unpadded(self._key.sign(signed, padding.PKCS1v15(), hashes.SHA256()))).decode()


@dataclass(frozen=True)
class RegistryServer:
    host: str
    storage: Path
    log: Path
    tokens: TokenService | None

    @property
    def settings(self):
        return RegistrySettings(repository=f"{self.host}/paddock/engines", plain_http=True)

    @property
    def environment(self):
        return {"PADDOCK_REGISTRY_USER": USER, "PADDOCK_REGISTRY_PASSWORD": PASSWORD}

    def requests(self):
        """The access log, as (method, path, status)."""
        lines = re.findall(r'"([A-Z]+) (/\S*) HTTP/1.1" (\d+)', self.log.read_text())
        return [(method, path, int(status)) for method, path, status in lines]


@contextmanager
def registry_server(folder, auth="basic"):
    """`auth` is "basic", "token" or None."""
    command, port = program("docker-registry"), free_port()
    folder.mkdir(parents=True, exist_ok=True)
    tokens = TokenService() if auth == "token" else None
    server = RegistryServer(f"127.0.0.1:{port}", folder / "storage", folder / "registry.log", tokens)
    config = {
        "version": "0.1",
        "log": {"level": "error"},
        "storage": {"filesystem": {"rootdirectory": str(server.storage)}},
        "http": {"addr": server.host, "secret": "upload-state"},
    }
    with ExitStack() as stack:
        if tokens:
            (bundle := folder / "tokens.pem").write_bytes(tokens.certificate.public_bytes(serialization.Encoding.PEM))
            realm = f"http://{stack.enter_context(answering(tokens.answer))}/token"
            token = {"realm": realm, "service": "registry", "issuer": "tokens", "rootcertbundle": str(bundle)}
            config["auth"] = {"token": token}
        elif auth:
            (folder / "htpasswd").write_text(_HTPASSWD)
            config["auth"] = {"htpasswd": {"realm": "registry", "path": str(folder / "htpasswd")}}
        (folder / "config.yml").write_text(json.dumps(config))
        # It reads every REGISTRY_ variable as a setting, so it gets no environment but the path.
        arguments, environment = [command, "serve", folder / "config.yml"], {"PATH": "/usr/bin:/bin"}
        stack.enter_context(running(arguments, server.log, lambda: listens(port), env=environment))
        yield server


@contextmanager
def answering(answer, tls=None):
    """Yields the HOST:PORT of a server that replies with `answer(request)`: status, headers and body."""

    class Handler(BaseHTTPRequestHandler):
        def reply(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, body = answer(self)
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = reply

        def log_message(self, *_):
            """Silent."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _unpadded(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=")
