import csv
import html
import io
import re

import pytest
from fastapi.testclient import TestClient

from paddock.domain.arena.submission import ModelSubmission
from paddock.web.pages.arenas import fields_of, spec_of
from paddock.web.pages.charts import Axis
from paddock.web.serving.app import create_app
from tests.sample_patches import DENIED

TOKEN = {"form_token": "token"}


def test_users_markup_is_text_and_nothing_is_loaded_from_another_host(world, visit):
    chat = {**TOKEN, "outcome": "model_a", "reply_a": world.markup}
    paths = ["/campaigns/demo", f"/submissions/{world.rejected}", "/arenas/small", f"/submissions/{world.model}"]
    paths += [
        f"/arenas/small/submit?like={world.model}",
        f"/arenas/small?search={world.markup}",
        f"/sign-in?then={world.markup}",
    ]
    client = visit("root")
    for page in [*map(client.get, paths), client.post(f"/arenas/small/battles/{world.battle()}/vote", data=chat)]:
        assert page.status_code == 200 and "<script>alert" not in page.text and world.markup in html.unescape(page.text)
        assert not re.search(r'(src|href|action)="(https?:)?//', page.text)
        assert page.headers["content-security-policy"].startswith("default-src 'self'")


def test_a_patchs_page_explains_its_verdict(world, visit):
    text = " ".join(re.sub("<[^>]+>", " ", visit().get(f"/submissions/{world.wrong}").text).split())
    for shown in ("disqualified", "11 of 12 stages", "+30.0%", "ceiling 2 times", "Intake and gates", "token 1 2.00"):
        assert shown in text
    assert text.index("56 of 56 timed requests were sent as logged") < text.index("Outcome")


def test_a_new_home_has_pages_that_say_it_is_empty(platform):
    client = TestClient(create_app(platform), "http://localhost")
    assert "No campaign has been opened" in client.get("/").text
    assert "No model has been submitted" in client.get("/arenas/default").text
    assert client.get("/campaigns/none").status_code == 404


def test_the_download_follows_the_filter_and_starts_no_formula(visit):
    rows = list(csv.DictReader(io.StringIO(visit().get("/arenas/small/leaderboard.csv?search=poor&status=").text)))
    assert [(row["model_name"], row["num_battles"]) for row in rows] == [("'=1+1", "4")]


def test_a_refused_form_keeps_what_was_typed_and_marks_the_field(visit):
    page = visit("ada").post("/arenas/small/submit", data={**TOKEN, "model_repo": "a/b", "top_p": "7"})
    assert page.status_code == 422 and 'value="a/b"' in page.text
    assert re.search(r'name="top_p" value="7"[^>]*aria-invalid', page.text)


def test_the_form_for_a_patch_can_check_it_first(visit):
    form = {"data": {**TOKEN, "only_check": "on"}, "files": {"patch": ("my.patch", DENIED)}}
    assert "is a denied path" in visit("ada").post("/campaigns/demo/submit", **form).text


@pytest.mark.parametrize(
    "formatter", [{}, {"response_template": "", "bot_template": "\n{message} \n", "truncate_by_message": False}]
)
def test_resubmitting_the_filled_form_gives_the_same_model(formatter):
    params = {"stopping_words": ["\n", "é, "], "temperature": 0.123456789, "top_k": 0}
    spec = ModelSubmission(model_repo="a/b", quantization="w4a16", generation_params=params, formatter=formatter)
    assert spec_of({name: value.replace("\n", "\r\n") for name, value in fields_of(spec).items()}) == spec


@pytest.mark.parametrize("values", [[], [0], [1000, 1000], [-0.31, 0.07], [949.2, 1210.5], [3e-7, 4e-7]])
def test_an_axis_holds_its_values_in_a_few_round_steps(values):
    axis = Axis.over(values)
    assert 2 <= len(axis.ticks) <= 6 and all(3 <= axis.at(value) <= 97 for value in values)
