from concurrent.futures import ThreadPoolExecutor

import duckdb
import httpx
import pytest

from paddock.adapters.bucket import Bucket
from paddock.domain.errors import PlatformFault
from paddock.services.warehouse.publish import refresh_ratings
from tests.command_line import paddock, paddock_json
from tests.sample_votes import cast
from tests.servers.registry import answering
from tests.servers.running import free_port

pytestmark = pytest.mark.cluster


def test_a_listing_goes_past_a_thousand_objects(worker):
    bucket, names = worker().bucket, [f"many/{number:04}" for number in range(1010)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: bucket.put(name, b""), names))
    assert [found.name for found in bucket.listing("many/")] == names


def test_throttling_is_waited_out_and_an_expired_token_is_looked_up_again(worker, stores, monkeypatch):
    platform, refused = worker(), []
    platform.bucket.put("kept", b"data")

    def relay(request):
        if "X-Amz-Security-Token" in request.headers:
            status, code = (400, "ExpiredToken") if refused else (503, "SlowDown")
            refused.append(code)
            monkeypatch.delenv("AWS_SESSION_TOKEN", raising=False)
            return status, {}, f"<Error><Code>{code}</Code></Error>".encode()
        answer = httpx.get(stores.s3_url + request.path, headers=dict(request.headers), trust_env=False)
        return answer.status_code, {}, answer.content

    monkeypatch.setenv("AWS_SESSION_TOKEN", "the-old-one")
    with answering(relay) as host:
        assert Bucket(platform.home.settings().s3.but(endpoint_url=f"http://{host}")).get("kept") == b"data"
    assert refused[:2] == ["SlowDown", "ExpiredToken"]


@pytest.mark.parametrize(
    ("variable", "old", "new", "cause"),
    [
        ("PGPASSWORD", "", "", "password authentication failed"),
        ("AWS_SECRET_ACCESS_KEY", "", "", "credentials are wrong"),
        ("PADDOCK_REGISTRY_PASSWORD", "", "", "PADDOCK_REGISTRY_"),
        (None, "paddock-tests", "no-such-bucket", "the bucket does not exist"),
        (None, "paddock@", "paddock:wrong-secret@", "set PGPASSWORD"),
    ],
)
def test_what_is_wrong_is_named_at_the_start_and_by_the_doctor(worker, monkeypatch, variable, old, new, cause):
    file = worker().home.settings_file
    file.write_text(file.read_text().replace(old, new))
    if variable:
        monkeypatch.setenv(variable, "wrong-secret")
    said = paddock("run", expect=1).stderr
    [finding] = (each for each in paddock_json("doctor", expect=1)["findings"] if cause in each["found"])
    assert cause in said and not finding["ok"] and "wrong-secret" not in said + str(finding)


def test_a_store_that_cannot_be_reached_is_a_fault_of_the_platform(worker, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    nowhere = worker().home.settings().s3.but(endpoint_url=f"http://127.0.0.1:{free_port()}")
    with pytest.raises(PlatformFault, match="Could not connect"):
        Bucket(nowhere).check()


def test_an_analyst_needs_only_the_bucket(worker, monkeypatch):
    cast(platform := worker(), "a", "b", times=2)
    refresh_ratings(platform, "default")
    whole = platform.home.settings_file.read_text()
    (analyst := worker().home.root / "paddock.toml").write_text(whole[whole.index("[s3]") : whole.index("[registry]")])
    monkeypatch.setenv("PADDOCK_SETTINGS", str(analyst))
    monkeypatch.delenv("PGPASSWORD")
    assert paddock_json("sql", "SELECT count(*) AS votes FROM battles") == [{"votes": 2}]
    cast(platform, "a", "b", "tie")
    refresh_ratings(platform, "default")
    synced = paddock_json("warehouse", "sync")
    with duckdb.connect(synced["catalog"], read_only=True) as db:
        assert db.sql("SELECT count(*) FROM battles").fetchall() == [(3,)] and synced["fetched_files"] > 0
    assert "has [s3] and no [ledger]" in paddock("status", "demo-p1", expect=1).stderr
    platform.bucket.put("warehouse/listing.json", b'{"format": 2}')
    assert "newer Paddock" in paddock("warehouse", "sync", expect=1).stderr


def test_an_upload_has_none_of_the_checksums_that_googles_store_refuses(worker):
    sent = []
    with answering(lambda request: sent.append(request) or (200, {}, b"")) as host:
        Bucket(worker().home.settings().s3.but(endpoint_url=f"http://{host}")).put("kept", b"data")
    assert (sent[-1].body, [name for name in sent[-1].headers if "checksum" in name.lower()]) == (b"data", [])
