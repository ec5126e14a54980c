"""Templates to responses. Everything that is put into one is escaped."""

import re
import secrets
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from paddock.adapters.servers import server_of
from paddock.domain.arena.figures import in_words
from paddock.domain.text import printable
from paddock.judge.verdict import as_fast, gain_name
from paddock.web.guard import set_cookie
from paddock.web.portal import Visit
from paddock.web.refusals import Refusal, as_refusal

LABELS = {
    "name": "Your name",
    "key": "Key",
    "message": "Your message",
    "comment": "Comment",
    "search": "Search",
    "generation_params": "Sampling",
    "patch": "Patch",
    "flags": "Settings",
    "sealed_hash": "Sealed hash",
    "url": "URL",
    "hotkey": "Hotkey",
    "signature": "Signature",
    "payment_tx": "Payment",
    "model_repo": "Model on the hub",
    "model_name": "Name",
    "revision": "Revision",
    "reward_model": "Reward model",
    "quantization": "Quantisation",
    "temperature": "Temperature",
    "top_p": "Top-p",
    "min_p": "Min-p",
    "top_k": "Top-k",
    "presence_penalty": "Presence penalty",
    "frequency_penalty": "Frequency penalty",
    "stopping_words": "Stop at",
    "max_input_tokens": "Longest prompt, in tokens",
    "max_output_tokens": "Longest reply, in tokens",
    "best_of": "Best of",
    "memory_template": "Template of the memory",
    "prompt_template": "Template of the prompt",
    "bot_template": "Template of the bot's turn",
    "user_template": "Template of the user's turn",
    "response_template": "Template that starts the reply",
    "model_architecture": "Architecture",
    "model_size": "Parameters",
    "family_friendly_score": "Share of family-friendly replies",
}
_NAMED = re.compile(r"^The (?:form|commitment|query): (?:\w+\.)*?([a-z_]+)(?:\.\d+)*(?=[ :])")
# What most readers want of a model's record, in that order.
MAIN_FACTS = (
    *("model_repo", "revision", "model_size", "model_architecture", "quantization", "best_of", "reward_model"),
    *("temperature", "top_p", "top_k", "max_input_tokens", "max_output_tokens", "family_friendly_score"),
)
FORM_COOKIE = "paddock_form"


def label(name: str) -> str:
    return LABELS.get(name, name.replace("_", " ").capitalize())


def problems(refusal: Refusal) -> dict[str, str]:
    """What is wrong with each field, under its name and with its label. The rest is under the empty name."""
    found: dict[str, str] = {}
    for line in refusal.said.splitlines():
        name = next((part for part in reversed((refusal.field or "").split(".")) if not part.isdecimal()), "")
        if named := _NAMED.match(line):
            name, line = named[1], label(named[1]) + line[named.end() :]
        elif name in LABELS and line.startswith(("It ", "Input ", "Field ", "String ", "Write ")):
            line = f"{LABELS[name]}: {line}"
        name = name if name in LABELS else ""
        found[name] = f"{found[name]}\n{line}" if name in found else line
    return found


def page(visit: Visit, template: str, error: Exception | None = None, **values: Any) -> Response:
    """Renders a template. An `error` is shown above the page, and gives its status."""
    request = visit.request
    token, refusal = form_token(request), as_refusal(request, error) if error else None

    def with_query(**changes: object) -> str:
        wanted = {**request.query_params, **changes}
        return "?" + urlencode({name: value for name, value in wanted.items() if value})

    known = {"request": request, "caller": visit.caller, "form_token": token, "with_query": with_query}
    known |= {"contact": visit.portal.settings.contact, "here": _way_back(request)}
    known |= {"problems": problems(refusal) if refusal else {}}
    html = render(template, **known, refusal=refusal, **values)
    # Half a surrogate pair cannot be encoded.
    content = html.encode(errors="replace")
    response = HTMLResponse(content, refusal.status_code, refusal.headers) if refusal else HTMLResponse(content)
    if token != request.cookies.get(FORM_COOKIE):
        set_cookie(request, response, FORM_COOKIE, token)
    return response


def form_token(request: Request) -> str:
    """This browser's secret, which lasts until somebody signs out."""
    return str(request.scope.setdefault(FORM_COOKIE, request.cookies.get(FORM_COOKIE) or secrets.token_hex(16)))


def render(template: str, **values: Any) -> str:
    """A mark that turns the direction of text is spelled out, so that no name can disguise what stands beside it."""
    return printable(_TEMPLATES.get_template(f"{template}.html").render(**values), keep="\r")


def refusal_page(visit: Visit, refusal: Refusal) -> Response:
    """A form that needs another sign-in is held, and sent again with it. Anything else leads to where it was about."""
    request = visit.request
    path, posted = request.url.path, getattr(request.state, "posted", None)
    wants_key = refusal.field == "key" and refusal.status_code in (401, 403)
    if posted is not None and (wants_key or refusal.field == "form_token"):
        return page(visit, "sign_in", refusal, posted=posted, action=quote(path))
    if wants_key:
        return page(visit, "sign_in", refusal, posted={"then": _way_back(request)}, action="/sign-in")
    names, near = request.path_params, []
    if request.method == "POST" and (back := _way_back(request)) != "/":
        near.append((back, "Back to where you were"))
    if "arena" in names and "/battle" in path and refusal.field != "arena":
        near.append((f"/arenas/{quote(names['arena'])}/battle", "Start a battle"))
    for name, pages in (("submission_id", "submissions"), ("campaign", "campaigns"), ("arena", "arenas")):
        if name in names and (refusal.status_code, refusal.field) != (404, name):
            near.append((f"/{pages}/{quote(names[name])}", f"See {names[name]}"))
    return page(visit, "refused", refusal, near=near)


def go_to(path: str) -> Response:
    return RedirectResponse(path, 303)


def _way_back(request: Request) -> str:
    """The page to come back to after signing in: this one, or the one whose form was posted."""
    url = str(request.url) if request.method == "GET" else request.headers.get("referer", "")
    path = url.partition("://")[2].removeprefix(request.headers.get("host", ""))
    return path if re.match(r"/(?![/\\]|sign-in|join/)", path) else "/"


def _figure(value: float | None, form: str = "g") -> str:
    return "\u2013" if value is None else format(value, form).replace("-", "\u2212")


def _moment(at: datetime | None) -> str:
    return f"{at:%Y-%m-%d %H:%M:%S} UTC" if at else "\u2013"


def _span(length: timedelta) -> str:
    minutes, seconds = divmod(round(length.total_seconds()), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parents[1] / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"figure": _figure, "moment": _moment, "span": _span, "gain": lambda x: _figure(x, "+.1%")}
_TEMPLATES.filters |= {each.__name__: each for each in (as_fast, gain_name, in_words, label)}
_TEMPLATES.globals["server_of"] = server_of
