"""A side of a comparison that is a running server."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

from paddock.adapters.clock import now
from paddock.adapters.engines import control
from paddock.adapters.engines.engine import Engine, EngineFailure, RequestFailed
from paddock.adapters.engines.remote_engine import RemoteEngine
from paddock.adapters.engines.server import STREAMED, Request, Server
from paddock.adapters.ledger.leases import Lease
from paddock.adapters.load.generator import Generator
from paddock.adapters.servers import SERVERS, USUAL
from paddock.domain.bench import refusals
from paddock.domain.bench.endpoint import Api, Endpoint, read_endpoint
from paddock.domain.comparison.record import Side
from paddock.domain.engine import Placement
from paddock.domain.errors import Refused
from paddock.domain.traffic.request import Chat, text_of
from paddock.judge.measuring.probing import TOP
from paddock.services.bench import key_in, server_at
from paddock.services.comparing.rules import REQUEST_TIMEOUT_S

_LISTING_TIMEOUT_S = 30


@dataclass(frozen=True, kw_only=True)
class AnyServer(RemoteEngine):
    """A server of no kind that Paddock knows. It gets no field that was not logged, since some refuse those."""

    endpoint: Endpoint
    api: Api

    def logged_request(self, prompt: Sequence[int] | str, chat: Chat, fields: Mapping[str, Any], salt: str) -> Request:
        api: Api = self.api if chat else "completions"
        asked = {"messages": chat} if api == "chat" else {"prompt": prompt or "\n\n".join(map(text_of, chat))}
        return self.endpoint.route(api), {**asked, **fields, **STREAMED}


@dataclass(frozen=True)
class Running:
    """`key_name` is the variable that may hold its key. As far as it can, it stands for its model's `Vocabulary`.

    With `any_api`, it is asked only what OpenAI's API has, on that route.
    """

    endpoint: Endpoint
    key_name: str
    model: str
    max_model_len: int | None
    server: Server = field(default=USUAL, repr=False)
    any_api: Api | None = None

    # It does not say. A token that A does not know fails when A is asked about it.
    vocab_size = 2**31

    @property
    def name(self) -> str:
        return f"{self.endpoint.base.scheme}://{self.endpoint.base.netloc}{self.endpoint.base.path.removesuffix('/v1')}"

    @property
    def described(self) -> Side:
        return Side(name=self.name)

    @property
    def identity(self) -> tuple[str, str]:
        return self.name, self.model

    def begin(self) -> bool:
        return False

    def start(self, beside: Placement | None = None) -> Engine:
        key, prefix = key_in(self.key_name), "" if self.any_api else self.endpoint.base.path.removesuffix("/v1")
        at = replace(server_at(self.endpoint), prefix=prefix, headers={"Authorization": f"Bearer {key}"} if key else {})
        lease = Lease("", self.name, "", "", now())
        kind = partial(AnyServer, endpoint=self.endpoint, api=self.any_api) if self.any_api else RemoteEngine
        return kind(lease, REQUEST_TIMEOUT_S, server=self.server, model_name=self.model, at=at)

    def stop(self) -> None:
        """It is somebody else's."""

    def as_any_server(self) -> Self:
        """The same server, asked only what OpenAI's API has, on the first of its routes that exists."""
        for api in self.endpoint.apis:
            found = replace(self, any_api=api)
            hello = ({"role": "user", "content": "Hello"},)
            route, body = found.start().logged_request((), hello, {"max_tokens": 2}, "")
            if not refusals.is_of_the_route(found.start().send(route, body, _LISTING_TIMEOUT_S)[1] or ""):
                break
        return found

    def profiled(self) -> Self:
        return self

    @cached_property
    def on_gpus(self) -> bool:
        return self.server.facts(self.start()).resolved.get("device") != "cpu"

    @cached_property
    def lacks(self) -> str | None:
        """Why the judge cannot check its tokens, which it can on the engines that Paddock knows."""
        engine = self.start()
        try:
            prompt = control.tokenize_text(engine, "Once upon a time")
            control.rated_replies(engine, [prompt], 2, TOP, 1)
        except (RequestFailed, EngineFailure) as failure:
            return str(failure).removesuffix(".").replace("The engine's", "its")
        except (ValueError, LookupError, TypeError):
            return "it does not give its tokens and their logprobs as those do"
        return None

    def tokenizer(self) -> Any:
        raise Refused("A trace is filled with the model's own tokens. Give --model its name on the hub.")


def find_server(url: str, key_name: str, model: str | None) -> Running:
    """Its model is the one that is named, or else the only one that it lists."""
    endpoint, key = read_endpoint(url), key_in(key_name)
    message = (server := server_at(endpoint)).request(
        "GET", endpoint.models_route, headers={"Authorization": f"Bearer {key}"} if key else {}
    )
    with Generator(server, _LISTING_TIMEOUT_S) as generator:
        (listing,) = generator.run([message], 1)
    names, found = (
        refusals.model_names(body := b"".join(data for _, data in listing.reads)),
        Running(endpoint, "", "", 0),
    )
    if (error := listing.error) and not (model and refusals.is_of_the_route(error)):
        said = error.replace(key, "[key]") if key else error
        raise Refused(refusals.explain(found.name, said, "", (), key_name, has_key=bool(key)))
    if (chosen := names[0] if len(names) == 1 else model) is None or chosen not in (names or [chosen]):
        raise Refused(f"{found.name} lists {len(names)} models. Give --model one of: {', '.join(names[:10])}.")
    listed = json.loads(body)["data"][names.index(chosen)] if names else {}
    longest, kind = listed.get("max_model_len"), SERVERS.get(str(listed.get("owned_by")), USUAL)
    return Running(endpoint, key_name, chosen, longest if isinstance(longest, int) else None, kind)
