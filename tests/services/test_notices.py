import hmac
import json

import pytest

from paddock.domain.errors import PlatformFault
from paddock.domain.scheduling.plan import Work
from paddock.services import notices
from paddock.services.scheduling import work
from tests.sample_patches import DENIED, send_and_build
from tests.servers.registry import answering


def test_verdicts_leads_and_failures_are_sent_signed_and_again_after_a_refusal(contest, script, monkeypatch):
    taken, statuses = [], [200, 500]

    def receive(request):
        signature = "sha256=" + hmac.digest(b"shared", request.body, "sha256").hex()
        if (status := statuses.pop(0) if statuses else 200) == 200:
            taken.append({**json.loads(request.body), "signed": request.headers["X-Paddock-Signature"] == signature})
        return status, {}, b""

    send_and_build(contest, DENIED + b"\n")
    with answering(receive) as host:
        monkeypatch.setenv("PADDOCK_WEBHOOK_URL", f"http://{host}/hooks/url-secret")
        monkeypatch.setenv("PADDOCK_WEBHOOK_SECRET", "shared")
        assert notices.deliver(contest) == 0
        rejected, winner = send_and_build(contest, DENIED), script.enter(0.2)
        script.play("demo-r1", "demo-r2")
        with pytest.raises(OSError), work.holding(contest, Work("publish")):
            raise OSError("<disk> full")
        with pytest.raises(PlatformFault, match="it answered 500") as refused:
            notices.deliver(contest)
        assert (notices.deliver(contest), notices.deliver(contest)) == (4, 0)

    assert "url-secret" not in str(refused.value) and all(notice["signed"] for notice in taken)
    assert [(notice["type"], notice.get("submission_id"), notice.get("status")) for notice in taken] == [
        ("verdict", rejected, "rejected"),
        *[("verdict", winner, "scored")] * 2,
        ("lead", winner, None),
        ("failure", None, None),
    ]
    assert (taken[-1]["error"], taken[-1]["text"]) == ("<disk> full", "publish failed: &lt;disk&gt; full")
