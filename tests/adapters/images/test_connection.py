"""Credentials and faults, against a real registry and a proxy that misbehaves in front of it."""

import base64
import http.client
import json
import logging
import os
import ssl
import traceback
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from paddock.adapters.files import file_sha256
from paddock.adapters.images.remote_registry import RemoteRegistry
from paddock.domain.errors import PlatformFault
from tests.servers.registry import PASSWORD, READER, USER, answering, registry_server
from tests.servers.running import free_port

pytestmark = pytest.mark.cluster


@pytest.fixture(params=["basic", "token"])
def server(request):
    return request.getfixturevalue(f"{request.param}_server")


@pytest.fixture
def proxied(remote):
    """A registry whose requests go to `meddle` first. What that does not answer goes on to the server."""
    with ExitStack() as stack:

        def connect(server, meddle, tls=None):
            host = stack.enter_context(answering(lambda request: meddle(request) or forward(request, server), tls))
            return remote(server, host, plain_http=tls is None)

        yield connect


def forward(request, server):
    scheme = "https" if isinstance(request.connection, ssl.SSLSocket) else "http"
    with closing(http.client.HTTPConnection(server.host)) as upstream:
        upstream.request(request.command, request.path, request.body, {**request.headers, "X-Forwarded-Proto": scheme})
        response = upstream.getresponse()
        return response.status, {**response.headers, "Connection": "close"}, response.read()


def test_a_registry_without_authentication_needs_no_credential(base_layer, tmp_path):
    with registry_server(tmp_path / "server", None) as server:
        registry = RemoteRegistry(server.settings, tmp_path / "cache")
        digest = registry.push_base(base_layer, {}, "base")
        assert registry.verify(digest) == []
    assert registry.reference(digest) == f"{server.host}/paddock/engines@{digest}"


def test_a_wrong_credential_is_named_and_never_shown(remote, server, monkeypatch, caplog):
    registry, wrong = remote(server), "mistyped-4410"
    monkeypatch.setenv("PADDOCK_REGISTRY_PASSWORD", wrong)
    caplog.set_level(logging.DEBUG)
    with pytest.raises(PlatformFault, match="refused the credential in PADDOCK_REGISTRY_USER") as caught:
        registry.check()
    shown = caplog.text + "".join(traceback.format_exception(caught.value))
    assert wrong not in shown and base64.b64encode(f"{USER}:{wrong}".encode()).decode() not in shown


def test_without_the_variables_dockers_config_is_read(remote, server, monkeypatch, tmp_path):
    registry = remote(server)
    for name in server.environment:
        monkeypatch.delenv(name)
    with pytest.raises(PlatformFault, match=r"no credential to push.*Set PADDOCK_REGISTRY_USER"):
        registry.check()
    (tmp_path / "config.json").write_text("[]")
    with pytest.raises(PlatformFault, match="not a valid Docker config"):
        registry.check()
    entry = {"auth": base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()}
    (tmp_path / "config.json").write_text(json.dumps({"auths": {f"https://{server.host}/v1/": entry}}))
    registry.check()


@pytest.mark.parametrize("everywhere", [False, True])
def test_a_credential_helper_is_asked_anew_once_a_password_has_expired(
    remote, basic_server, monkeypatch, tmp_path, everywhere
):
    registry, helper = remote(basic_server), tmp_path / "docker-credential-mine"
    for name in basic_server.environment:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    config = {"credsStore": "mine"} if everywhere else {"credHelpers": {basic_server.host: "mine"}}
    (tmp_path / "config.json").write_text(json.dumps(config))

    def answers(said, code=0):
        helper.write_text(f"#!/bin/sh\n[ \"$1 $(cat)\" = 'get {basic_server.host}' ] && echo '{said}'\nexit {code}")
        helper.chmod(0o755)

    with pytest.raises(PlatformFault, match="no credential" if everywhere else "docker-credential-mine cannot be run"):
        registry.check()
    for said, code, cause in [
        ("credentials not found in native keychain", 1, "no credential to push"),
        ("the role may not do that", 1, "docker-credential-mine failed .* the role may not do that"),
        (json.dumps({"Username": USER, "Secret": "expired"}), 0, "refused the credential in docker-credential-mine"),
    ]:
        answers(said, code)
        with pytest.raises(PlatformFault, match=cause):
            registry.check()
    answers(json.dumps({"Username": USER, "Secret": PASSWORD}))
    registry.check()


def test_a_credential_that_may_only_pull_is_told_so(remote, token_server, monkeypatch):
    registry = remote(token_server)
    monkeypatch.setenv("PADDOCK_REGISTRY_USER", READER)
    with pytest.raises(PlatformFault, match="has no right to push"):
        registry.check()


def test_a_check_opens_and_cancels_an_upload_where_a_manifest_tells_nothing(proxied, basic_server):
    seen = []

    def refuse_manifests(request):
        seen.append(request.command)
        return "manifests" in request.path and (405, {}, b"")

    proxied(basic_server, refuse_manifests).check()
    assert seen == ["PUT", "POST", "POST", "DELETE"]


def test_a_token_is_kept_until_it_expires_in_the_middle_of_an_upload(proxied, token_server, base_layer):
    tokens, refused = token_server.tokens, []

    def expire_at_first_upload(request):
        if request.command == "PUT" and not refused:
            request.headers.replace_header("Authorization", f"Bearer {tokens.sign({'aud': 'registry'}, expired=True)}")
            refused.append(forward(request, token_server))
            return refused[0]
        return None

    registry, before = proxied(token_server, expire_at_first_upload), len(tokens.issued)
    assert registry.verify(registry.push_base(base_layer, {}, "base")) == []
    assert refused[0][0] == 401
    assert [scopes[0].split(":")[-1] for scopes in tokens.issued[before:]] == ["pull", "pull,push", "pull,push"]


def test_throttling_and_failures_are_waited_out(proxied, basic_server, base_layer, pauses):
    soon = format_datetime(datetime.now(UTC) + timedelta(seconds=100), usegmt=True)
    answers = [(429, {"Retry-After": "7"}, b""), (503, {"Retry-After": soon}, b""), (502, {}, b"<html>")]
    registry = proxied(basic_server, lambda request: request.command == "PUT" and answers and answers.pop(0))
    assert registry.verify(registry.push_base(base_layer, {}, "base")) == []
    assert len(pauses) == 3 and pauses[0] == 7 and 10 < pauses[1] <= 100 and 2 <= pauses[2] <= 3


@pytest.mark.parametrize(("retry_after", "retries"), [("1", 5), ("21600", 0)])
def test_endless_throttling_is_reported(proxied, basic_server, base_layer, pauses, retry_after, retries):
    registry = proxied(basic_server, lambda _: (429, {"Retry-After": retry_after}, b""))
    with pytest.raises(PlatformFault, match=r"overloaded.*429"):
        registry.push_base(base_layer, {}, "base")
    assert len(pauses) == retries


def test_a_download_that_breaks_off_is_repeated(proxied, basic_server, base_layer, patch_layer, pauses):
    def break_off(request):
        if request.command == "GET" and request.path.endswith(file_sha256(patch_layer)) and not pauses:
            status, headers, body = forward(request, basic_server)
            return status, headers, body[:100]
        return None

    registry = proxied(basic_server, break_off)
    (layer,) = registry.verify(registry.append(registry.push_base(base_layer, {}, "base"), patch_layer, "patched"))
    assert (layer.read_bytes(), len(pauses)) == (patch_layer.read_bytes(), 1)


def test_a_damaged_cache_is_filled_again(remote, basic_server, base_layer, patch_layer):
    registry = remote(basic_server)
    image = registry.append(registry.push_base(base_layer, {}, "base"), patch_layer, "patched")
    registry.verify(image)[0].write_bytes(b"damaged")
    assert registry.verify(image)[0].read_bytes() == patch_layer.read_bytes()


def test_a_redirect_to_another_host_carries_no_credential(proxied, server, base_layer, patch_layer):
    seen = []

    def store(request):
        seen.append(request.headers["Authorization"])
        return 200, {}, patch_layer.read_bytes()

    def redirect(request):
        wanted = request.command == "GET" and request.path.endswith(file_sha256(patch_layer))
        return wanted and (307, {"Location": f"http://{storage}/blob"}, b"")

    with answering(store) as storage:
        registry = proxied(server, redirect)
        registry.verify(registry.append(registry.push_base(base_layer, {}, "base"), patch_layer, "patched"))
    assert seen == [None]


def test_a_credential_that_the_server_quotes_is_left_out_of_the_error(proxied, server):
    def quote(request):
        sent = request.headers["Authorization"]
        return sent and (400, {}, json.dumps({"errors": [{"message": f"bad {sent}"}]}).encode())

    with pytest.raises(PlatformFault, match=r"400 \(bad \w+ \*\*\*\)"):
        proxied(server, quote).check()


def test_a_registry_that_is_down_or_has_no_tls_is_named(remote, basic_server, pauses):
    with pytest.raises(PlatformFault, match=r"unreachable.*refused"):
        remote(basic_server, f"127.0.0.1:{free_port()}").check()
    with pytest.raises(PlatformFault, match=r"TLS to the registry.*plain_http"):
        remote(basic_server, plain_http=False).check()


def test_a_private_certificate_works_once_it_is_trusted(proxied, basic_server, tls, base_layer, tmp_path, monkeypatch):
    with pytest.raises(PlatformFault, match=r"CERTIFICATE_VERIFY_FAILED.*SSL_CERT_FILE"):
        proxied(basic_server, lambda _: None, tls).check()
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
    registry = proxied(basic_server, lambda _: None, tls)
    assert registry.verify(registry.push_base(base_layer, {}, "base")) == []


def test_a_credential_does_not_go_to_a_token_service_without_tls(proxied, token_server, tls, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
    before = len(token_server.tokens.issued)
    with pytest.raises(PlatformFault, match="token service without TLS"):
        proxied(token_server, lambda _: None, tls).check()
    assert len(token_server.tokens.issued) == before
