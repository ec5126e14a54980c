"""`paddock bench` on servers of the tests' own. The cluster launcher's tests have it on real vLLM."""

import csv
import json
import socket
import ssl
import subprocess
import time

import pytest

from tests.command_line import paddock, paddock_json
from tests.servers.registry import answering
from tests.servers.running import program

STREAM = b'data: {"choices": [{"text": "=1"}]}\n\ndata: {"choices": [{"text": "+1", "finish_reason": "length"}]}\n\n'


def completions_only(request):
    if request.path == "/v1/models":
        return 200, {}, b'{"data": [{"id": "real"}]}'
    if request.path != "/v1/completions" or json.loads(request.body)["model"] != "real":
        return 404, {}, b"not found"
    time.sleep(0.1)
    is_cut = request.headers["X-Request-Id"].endswith("-2")
    return 200, {"Content-Length": len(STREAM), "Connection": "close"}, STREAM[:45] if is_cut else STREAM


def test_each_request_has_a_row_and_one_that_is_cut_has_its_cause(tmp_path):
    with answering(completions_only) as host:
        options = ["--model", "real", "--requests", 6, "--concurrency", 3, "--max-ttft-ms", 99]
        report = paddock_json("bench", f"http://{host}", *options, "--rows", tmp_path / "rows.csv")
    assert (report["completed"], report["failed"], report["output_tokens"], report["good"]) == (5, 1, 10, 0)
    assert {"p50", "p99"} < report["ttft_ms"].keys() & report["itl_ms"].keys()
    rows = list(csv.DictReader((tmp_path / "rows.csv").read_text().splitlines()))
    assert [bool(row["error"]) for row in rows] == [number == 2 for number in range(6)]
    assert "connection broke" in rows[2]["error"] and rows[0]["text"] == "'=1+1"


def test_at_a_rate_latency_counts_from_when_a_request_was_due(tmp_path):
    with answering(completions_only) as host:
        options = ["--model", "real", "--requests", 5, "--rate", 10_000, "--concurrency", 1]
        said = paddock("bench", f"http://{host}/v1/completions", *options, "--rows", tmp_path / "rows.jsonl").stderr
    last = json.loads((tmp_path / "rows.jsonl").read_text().splitlines()[-1])
    assert last["ttft_ms"] >= last["queued_ms"] + 100 >= 490 and "waited for a free client" in said


def test_tls_is_checked(tmp_path, monkeypatch):
    command = [program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=tests"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", "tls.crt", "-keyout", "tls.key"]
    subprocess.run(command, check=True, capture_output=True, cwd=tmp_path)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(tmp_path / "tls.crt", tmp_path / "tls.key")
    with answering(completions_only, tls) as host:
        arguments = ["bench", f"https://{host}", "--model", "real", "--requests", 2]
        assert "certificate is not trusted" in paddock(*arguments, expect=1).stderr
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "tls.crt"))
        assert paddock_json(*arguments)["completed"] == 2


def test_what_would_fail_every_request_is_named_once(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-a-secret-key")
    with answering(completions_only) as host:
        assert "Give --model one of: real" in paddock("bench", f"http://{host}", "--model", "other", expect=1).stderr
    with answering(lambda request: (401, {}, request.headers["Authorization"].encode())) as host:
        said = paddock("bench", f"http://{host}", "--model", "real", expect=1).stderr
    assert "Check the key in OPENAI_API_KEY" in said and "sk-a-secret-key" not in said
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert "that the server is running" in paddock("bench", url, "--model", "real", expect=1).stderr


@pytest.mark.parametrize("option", [("--rate", "nan"), ("--extra", "[]"), ("--rows", "rows.xlsx")])
def test_a_wrong_option_is_named(option):
    assert option[0] in paddock("bench", "no-server", "--model", "real", *option, expect=2).stderr
