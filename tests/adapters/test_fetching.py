import gzip
import time

import pytest

from paddock.adapters import fetching
from paddock.domain.contest.sealing import RevealRules
from paddock.domain.errors import Refused
from tests.servers.registry import answering


def fetch(server, path, most_bytes=1000):
    return fetching.fetch(server.url + path, RevealRules(hosts=[server.host]).check_url, most_bytes)


def moved(place):
    return lambda _: (302, {"Location": place}, b"")


def test_a_redirect_is_followed_on_a_listed_host_and_nowhere_else(file_host, tls):
    asked = []
    with answering(lambda request: asked.append(request) or (200, {}, b"other"), tls) as other:
        places = {"/near": "/file", "/far": f"https://{other}/", "/plain": f"http://{file_host.host}/file", "/o": "/o"}
        file_host.files |= {"/file": b"bytes", **{path: moved(place) for path, place in places.items()}}
        assert fetch(file_host, "/near") == b"bytes"
        for path, cause in (("/far", "not allowed"), ("/plain", "redirects to http:"), ("/o", "more than 3 times")):
            with pytest.raises(Refused, match=cause):
                fetch(file_host, path)
    assert not asked


def test_a_file_that_is_missing_large_packed_or_slow_is_refused_with_its_cause(file_host, monkeypatch):
    def drip(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
        for _ in range(30):
            request.wfile.write(b"a"), time.sleep(0.1)
        return 200, {}, b""

    monkeypatch.setattr(fetching, "FETCH_SECONDS", 1)
    packed = (200, {"Content-Encoding": "gzip"}, gzip.compress(bytes(100_000)))
    file_host.files |= {"/full": bytes(1000), "/large": bytes(1001), "/packed": lambda _: packed, "/slow": drip}
    assert fetch(file_host, "/full") == bytes(1000)
    causes = {"/none?secret": "status 404", "/large": "over the limit", "/packed": "compressed", "/slow": "within 1 s"}
    for path, cause in causes.items():
        with pytest.raises(Refused, match=cause) as refusal:
            fetch(file_host, path)
        assert "secret" not in str(refusal.value)


def test_a_certificate_must_be_trusted(file_host, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(Refused, match="CERTIFICATE_VERIFY_FAILED"):
        fetch(file_host, "/file")
    assert not file_host.asked


@pytest.mark.parametrize(
    "url",
    [
        "http://files.test/a",
        "https://files.test@other.test/a",
        "https://other.test\\@files.test/a",
        "https://other.test#@files.test/a",
        "https://files.test.other.test/a",
        "https://files.test:8443/a",
        "https://files.test/a b",
        "https://files.test/a\n",
        "https://file\u017f.test/a",
        "https://files.test/" + "a" * 2000,
        "file:///a",
    ],
)
def test_a_url_that_is_not_plainly_on_a_listed_host_is_refused_unasked(url):
    (rules := RevealRules(hosts=["Files.test"])).check_url("https://FILES.test:443/a/b.patch?signature=x%2F")
    with pytest.raises(Refused, match="The URL"):
        rules.check_url(url)
