"""The pages say what is so while rounds, votes and sign-ins come and go. In Chromium, with scripted rounds."""

import re
from datetime import timedelta
from functools import cache
from itertools import count
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from paddock.adapters.clock import now
from paddock.services.arena import battles, replies
from paddock.services.arena.life_cycle import request_status
from paddock.services.arena.progress import set_status
from paddock.services.arena.ratings import fit_ratings
from paddock.services.contest import rounds, standings
from paddock.services.contest.campaigns import close_campaign
from paddock.services.keys import invite, issue_key, recognise
from paddock.services.warehouse.publish import publish, refresh_ratings
from paddock.web.pages import session
from tests import needs
from tests.sample_models import enter
from tests.sample_patches import DENIED, FASTER, send, send_and_build
from tests.sample_votes import cast, import_rows
from tests.web import browsing
from tests.web.browsing import PHONE, press, sign_in

pytestmark = needs.chromium


def go(page, path, key=None):
    page.goto(f"/sign-in?then={path}" if key else path)
    if key:
        sign_in(page, key)
        expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def shows(page, where, text):
    expect(page.locator(where)).to_contain_text(text)
    browsing.fits_both_screens(page)


def say(page, message):
    page.get_by_label("Your message").fill(message)
    press(page, "Send")


@pytest.fixture
def talking(world, monkeypatch):
    """Both models are deployed, and no two replies are the same."""
    numbers = count(1)

    def reply(*_, **__):
        return SimpleNamespace(model_output=f"Reply {next(numbers)}", model_input="", input_tokens=1)

    for module in (battles, replies):
        monkeypatch.setattr(module, "Responder", lambda *_: SimpleNamespace(reply=reply))
    with world.platform.ledger.write() as db:
        for model_id in (world.model, world.rival):
            set_status(db, model_id, "deployed", "By the test.")


def test_the_leaderboard_keeps_its_old_time_and_its_notice_between_a_fit_and_its_publication(world, page):
    page.goto("/arenas/small")
    before = page.locator("#as-of").inner_text()
    assert "Newer votes" not in before
    cast(world.platform, world.model, world.rival, arena="small")
    shows(page, "#as-of", "Newer votes are not counted yet")
    publish(world.platform, "battles")
    fit_ratings(world.platform, "small")
    for _ in range(3):
        page.wait_for_event("requestfinished")
    shows(page, "#as-of", f"{before} Newer votes are not counted yet")
    expect(page.locator("td.battles")).to_have_text(["4", "4"])

    publish(world.platform, "arena_leaderboard")
    expect(page.locator("td.battles")).to_have_text(["5", "5"])
    expect(page.locator("#as-of")).not_to_contain_text("Newer votes")
    assert page.locator("#as-of").inner_text() > before
    enter(world.platform, "someone/third")
    shows(page, "#changed", "someone-third_v1 is pending")
    publish(world.platform, "arena_leaderboard")
    expect(page.locator("td.battles")).to_have_count(3)
    expect(page.locator("#changed")).to_have_count(0)


def test_an_arena_offers_no_battle_without_two_models_and_names_those_that_are_not_listed_yet(world, visit, page):
    go(page, "/arenas/default/battle", world.keys["chat-app"])
    shows(page, "main", "A battle needs two deployed models")
    for path in ("/", "/arenas/default"):
        page.goto(path)
        expect(page.get_by_role("link", name="Chat and vote")).to_have_count(0)
    shows(page, "main", "No model has been submitted")
    visit("ada").post("/api/v1/arenas/default/models", json={"model_repo": "a/b"})
    shows(page, "#changed", "a-b_v1 is pending")
    assert "No model has been submitted" not in page.inner_text("main")


def test_a_lapsed_sign_in_loses_no_message_or_comment_and_another_turn_keeps_the_comment(world, talking, page):
    go(page, "/arenas/small/battle", key := world.keys["chat-app"])
    page.context.clear_cookies()
    say(page, "First\nline")
    shows(page, "#held", "What you typed is kept")
    sign_in(page, "mistyped")
    shows(page, "#refusal", "unknown or revoked")
    sign_in(page, key)
    shows(page, ".said", "First line")
    page.get_by_label("Comment").fill("B is <b>dull</b>")
    say(page, "Second")
    expect(page.locator(".reply")).to_have_count(4)
    page.reload()
    shows(page, "#comment", "B is <b>dull</b>")
    page.context.clear_cookies(name="paddock_key")
    press(page, "A is better")
    sign_in(page, key)
    shows(page, "#revealed", "vote for A is counted")
    refresh_ratings(world.platform, "small")
    go(page, f"/submissions/{world.model}/feedback", world.keys["ada"])
    shows(page, ".comment", "B is <b>dull</b>")


def test_an_owners_chat_survives_a_reload_back_and_a_lapsed_sign_in(world, talking, page):
    go(page, f"/submissions/{world.model}/chat", world.keys["ada"])
    say(page, " ")
    shows(page, "#refusal", "The message is empty")
    say(page, "One")
    expect(page.locator(".said.bot")).to_have_count(1)
    say(page, "Two")
    for move in (lambda: None, page.reload, page.go_back, page.go_back, page.go_forward):
        move()
        expect(page.locator(".said.bot")).to_contain_text(["Reply 1", "Reply 2"])
    page.context.clear_cookies(name="paddock_key")
    say(page, "Three")
    sign_in(page, world.keys["ada"])
    expect(page.locator(".said.user")).to_contain_text(["One", "Two", "Three"])
    shows(page, "main", "Reply 3")
    press(page, "New chat")
    expect(page.locator(".said")).to_have_count(0)


def test_signing_out_clears_other_tabs_and_back_shows_the_next_person_nothing(world, url, talking, page):
    go(page, "/arenas/small/battle", world.keys["chat-app"])
    say(page, "My diagnosis")
    expect(page.locator(".reply")).to_have_count(2)
    (tab := page.context.new_page()).goto(page.url)
    press(page, "Sign out")
    expect(tab).to_have_url(f"{url}/")
    expect(page).to_have_url(f"{url}/")
    page.go_back()
    sign_in(page, issue_key(world.platform, "next", "app")[1])
    shows(page, "#refusal", "This battle is somebody else's")
    page.get_by_role("link", name="Start a battle").click()
    expect(page.get_by_label("Your message")).to_be_empty()
    assert "diagnosis" not in page.content()


def test_search_takes_words_and_a_models_battles_name_and_filter_their_opponents(world, page):
    import_rows(world.platform, "Llama-3.1-70B,Llama-3.1-8B,model_a")
    go(page, "/arenas/default?search=llama+70b")
    expect(page.locator("tbody th")).to_have_text(["Llama-3.1-70B"])
    shows(page, "tbody", "none, as it is imported")
    cast(world.platform, world.model, "an outsider", arena="small")
    request_status(world.platform, world.rival, "cancelled", "It was withdrawn.")
    refresh_ratings(world.platform, "small")
    go(page, "/arenas/small")
    page.get_by_label("Search").fill(page.locator("tbody th a").last.inner_text())
    press(page, "Filter")
    expect(page.locator("tbody th a")).to_have_text(["=1+1 v1"])
    shows(page, "tbody", "none, as it is withdrawn")

    go(page, f"/submissions/{world.model}/feedback", world.keys["ada"])
    expect(page.locator(".battle")).to_have_count(5)
    page.get_by_label("Opponent").select_option(label="=1+1 v1")
    press(page, "Filter")
    expect(page.locator(".battle h2 a")).to_have_text(["=1+1 v1"] * 4)
    page.get_by_role("link", name="Lost").click()
    shows(page, "main", "lost against =1+1 v1")
    assert (
        len(page.request.get(page.get_by_role("link", name="Download").get_attribute("href")).text().splitlines()) == 1
    )


def test_each_error_of_a_form_stands_beside_its_own_field(world, page):
    go(page, "/arenas/small/submit", world.keys["ada"])
    wrong = {"Model on the hub": "not a repo", "Temperature": "9", "Best of": "many"}
    for label, value in wrong.items():
        page.get_by_label(label, exact=True).fill(value)
    press(page, "Submit")
    shows(page, "#refusal", "Best of is 'many'")
    for label, value in wrong.items():
        beside = page.locator(".field", has=page.get_by_label(label, exact=True)).locator(".problem")
        expect(beside).to_have_text(re.compile(f"^{label} is '{value}'[^\n]*$"))


def test_a_waiting_patch_is_watched_to_its_seat_and_its_disqualification(world, page, monkeypatch):
    first, wrong = world.script.enter(0.0), world.script.enter(0.4)
    world.script.wrong.add(wrong)
    monkeypatch.setattr(standings, "_seconds_a_seat", lambda *_: 600)
    monkeypatch.setattr(standings, "now", cache(now))
    go(page, f"/submissions/{wrong}")
    shows(page, "#queue", re.compile(r"Place in the queue\s*2\s+about 20 min"))
    assert world.script.open("demo-r3") == [world.leader, first, wrong]
    shows(page, "#queue", re.compile(r"It has a seat in\s*demo-r3\s+about 30 min"))
    for each in (world.leader, first):
        world.script.seat(each)
    seated = now()
    for minutes, said in ((6, "about 4 min"), (11, "longer than the last ones")):
        monkeypatch.setattr(standings, "now", lambda later=minutes: seated + timedelta(minutes=later))
        shows(page, "#queue", said)
    world.script.seat(wrong)
    shows(page, "#outcome", "disqualified")
    assert "logit gap" in page.inner_text("#reason") and not page.locator("#queue").count()


def test_a_phone_shows_all_of_a_disqualifications_evidence(world, page, monkeypatch):
    status = standings.patch_status(world.platform, world.wrong)
    token = {"after": "the quick brown fox jumps over the lazy dog and", "wrote": " then", "expected": " afterwards"}
    evidence = {"logit_gap": {"offending": [{**token, "gap": 2.5, "prompt": 12, "position": 34}]}}
    long = status.but(stages=(status.stages[-1].but(evidence=evidence),), log_tail="RuntimeError: " + "long " * 40)
    monkeypatch.setattr("paddock.web.api.submissions.patch_status", lambda *_: long)
    go(page, f"/submissions/{world.wrong}", world.keys["ada"])
    shows(page, "#offending", "afterwards")
    assert re.search(r"2.50\s+prompt 12\s+token 34", page.inner_text("#offending"))
    for part in ("#offending", ".notice pre"):
        assert page.locator(part).evaluate("part => part.scrollWidth <= part.clientWidth")


def test_the_lead_changes_only_with_its_confirmation_and_stands_above_the_rejected(world, page):
    for number in range(25):
        send_and_build(world.platform, DENIED + b"\n" * number, submitter="bo")
    go(page, "/campaigns/demo", world.keys["ada"])
    (own := page.context.new_page()).goto("/me")
    shows(own, "#own li:last-child", re.compile(r"leader\s+\+20.0%"))
    better = world.script.enter(0.5, name="better.patch")
    shows(page, "#latest-entry", f"{better}, is pending")
    for each in world.script.open("demo-r3"):
        world.script.seat(each)
    rounds.close_round(world.platform, "demo-r3")
    shows(page, "#history", "confirms demo-r3")
    shows(page, "#lead", "test.patch, by ada, leads with +20.0%")
    world.script.play("demo-r4")
    shows(page, "#lead", "better.patch, by ada, leads with +50.0%")
    shows(own, "#own li:first-child", re.compile(r"better.patch\s+leader\s+\+50.0%"))
    assert page.locator("#lead").bounding_box()["y"] < PHONE["height"] / 2
    assert page.locator("#rules").bounding_box()["y"] < page.locator(".badge.rejected").first.bounding_box()["y"]


def test_the_same_file_again_is_said_to_be_and_takes_none_of_the_attempts_left(world, page):
    go(page, "/campaigns/demo/submit", world.keys["bo"])
    limit = standings.campaign_status(world.platform, "demo").manifest.admission.attempts_per_submitter
    for left in (limit, limit - 1):
        shows(page, "#patch-hint", f"You have {left} attempts left")
        page.get_by_label("Patch", exact=True).set_input_files(
            {"name": "a", "mimeType": "text/plain", "buffer": FASTER}
        )
        press(page, "Submit")
        shows(page, "#attempts", f"{limit - 1} attempts left")
        assert page.locator("#again").count() == limit - left
        page.goto("/campaigns/demo/submit")
    for path in ("/me", "/campaigns/demo"):
        page.goto(path)
        shows(page, "#attempts", f"{limit - 1} attempts left")


def test_a_closed_campaigns_result_is_final(world, page):
    waiting, warnings = send(world.platform, FASTER), []
    page.on("dialog", lambda dialog: (warnings.append(dialog.message), dialog.accept()))
    go(page, f"/submissions/{world.leader}", world.keys["ada"])
    # The page stays as it was loaded.
    page.route(page.url, lambda route: route.abort())
    close_campaign(world.platform, "demo")
    press(page, "Withdraw")
    shows(page, "#refusal", "has ended, and its result is final")
    page.unroute_all()
    page.get_by_role("link", name="Back to where you were").click()
    shows(page, "#outcome", "leader")
    assert not page.locator("#cancel").count()
    page.goto(f"/submissions/{waiting}")
    press(page, "Withdraw")
    shows(page, "#outcome", "cancelled")
    assert "cannot be entered again" in warnings[-1] and not page.locator("#resubmit").count()


def test_a_new_key_survives_a_reload_and_can_be_replaced(world, page, monkeypatch):
    page.goto(f"/join/{invite(world.platform, 'submitter', 1, 1)[1]}")
    for name, said in (("\u0430da", "looks like one"), ("c\u0443n", "mixes two alphabets"), ("cy", "Welcome, cy")):
        page.get_by_label("Your name").fill(name)
        press(page, "Join")
        shows(page, "main", said)
    first = page.inner_text("#key")
    for move in (page.reload, page.go_back):
        move()
        expect(page.locator("#key")).to_have_text(first)
    monkeypatch.setattr(session, "now", lambda: now() + timedelta(hours=2))
    page.get_by_role("link", name="cy (submitter)").click()
    shows(page, "main", "If you have lost it")
    monkeypatch.setattr(session, "now", now)
    page.on("dialog", lambda dialog: dialog.accept())
    press(page, "Make a new key")
    assert recognise(world.platform, page.inner_text("#key")).name == "cy" and not recognise(world.platform, first)


def test_a_refusal_has_no_internal_name_or_operators_command_and_leads_somewhere(world, page):
    go(page, "/", world.keys["bo"])
    leads = {
        "/submissions/nothing": "See your submissions",
        f"/submissions/{world.leader}/log": f"See {world.leader}",
        f"/submissions/{world.model}/compare": f"See {world.model}",
        "/campaigns/nothing": "See the competitions",
        "/arenas/small?offset=x": "See small",
        "/arenas/small?sort=x": "See small",
        "/nothing": "See the competitions",
    }
    for path, link in leads.items():
        assert page.goto(path).status >= 400
        assert not re.search(r"^\w+: |_|`", page.inner_text("#refusal").partition("'")[0].replace(world.model, "")), (
            path
        )
        shows(page, "main nav", link)
    page.goto("/arenas/small/battle")
    shows(page, "#refusal", "This needs a voter's or an app's key, and yours is a submitter's key.")
    sign_in(page, world.keys["chat-app"])
    shows(page, "h1", "Chat and vote")
