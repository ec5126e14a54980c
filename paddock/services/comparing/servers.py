"""A side of a comparison that is a running server."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, Self

from paddock.adapters.clock import now
from paddock.adapters.engines.engine import Engine, EngineFailure
from paddock.adapters.engines.remote_engine import RemoteEngine
from paddock.adapters.ledger.leases import Lease
from paddock.adapters.load.generator import Generator
from paddock.adapters.vllm import control
from paddock.adapters.vllm.server import Vllm
from paddock.domain.bench import refusals
from paddock.domain.bench.endpoint import Endpoint, read_endpoint
from paddock.domain.bench.load import Load
from paddock.domain.bench.report import Limits, Row
from paddock.domain.comparison.record import Side
from paddock.domain.contest import schedule
from paddock.domain.contest.manifest import Manifest
from paddock.domain.contest.measurements import Draw, Launch, Pair, turn_order
from paddock.domain.engine import Placement
from paddock.domain.errors import Refused
from paddock.domain.overrides import Overrides
from paddock.domain.stream import Reply
from paddock.domain.traffic.request import Request, Traffic, follows_of
from paddock.services.bench import bench, key_in, server_at
from paddock.services.comparing.rules import REQUEST_TIMEOUT_S

_LISTING_TIMEOUT_S = 30


@dataclass(frozen=True)
class Running:
    """`key_name` is the variable that may hold its key. As far as it can, it stands for its model's `Vocabulary`."""

    endpoint: Endpoint
    key_name: str
    model: str
    max_model_len: int | None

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

    def start(self, owner: str, beside: Placement | None = None) -> Engine:
        key, prefix = key_in(self.key_name), self.endpoint.base.path.removesuffix("/v1")
        at = replace(server_at(self.endpoint), prefix=prefix, headers={"Authorization": f"Bearer {key}"} if key else {})
        lease = Lease(owner, self.name, "", "", now())
        return RemoteEngine(lease, REQUEST_TIMEOUT_S, server=Vllm(), model_name=self.model, at=at)

    def with_flags(self, added: Overrides) -> Self:
        return self

    @cached_property
    def lacks(self) -> str | None:
        """Why the judge cannot check its tokens, which it can on vLLM."""
        engine = self.start("")
        try:
            prompt = control.tokenize_text(engine, "Once upon a time")
            control.teacher_force(engine, prompt, engine.complete(prompt, 2).token_ids)
        except (control.RequestFailed, EngineFailure) as failure:
            return str(failure).removesuffix(".").replace("The engine's", "its")
        except (ValueError, LookupError, TypeError):
            return "it does not give its tokens and their logprobs as vLLM does"
        return None

    @cached_property
    def has_chat_template(self) -> bool:
        request = {"messages": [{"role": "user", "content": "Hello"}]}
        return self.start("").send("/tokenize", request)[1] is None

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
    longest = json.loads(body)["data"][names.index(chosen)].get("max_model_len") if names else None
    return Running(endpoint, key_name, chosen, longest if isinstance(longest, int) else None)


def time_servers(a: Running, b: Running, manifest: Manifest, drawn: Draw, tokenizer: str) -> Launch:
    """For servers that are not vLLM. They take turns on the same requests, as `paddock bench` sends them."""
    pairs, rules = list[Pair](), manifest.traffic
    requests = [each if isinstance(each, Request) else Request(**each.model_dump()) for each in drawn.requests]
    for number, turn in enumerate(schedule.turns(range(len(requests)), manifest.turns)):
        own, replies = requests[turn.start : turn.stop], {}
        level = manifest.describe_load(manifest.level_of(number).load if rules else len(own))
        times_s = [(each.time_s or 0) - (own[0].time_s or 0) for each in own if each.time_s is not None]
        for side in (order := turn_order(turn.start // manifest.turns.pass_size)):
            server, clients = a if side == "baseline" else b, level["concurrency"] or len(own)
            load = Load(server.model, len(own), manifest.workload.max_tokens, clients, level["rate"], int(not number))
            load = replace(load, seed=number, speed=rules.speed if rules and times_s else None)
            traffic = Traffic(own, times_s, follows_of(own))
            rows = bench(server.endpoint, load, traffic, Limits(), server.key_name, tokenizer).rows
            if error := next((row.error for row in rows if row.error), None):
                if side == "baseline":
                    raise Refused(f"A request to {server.name} failed: {error}.")
                return Launch(attempt=1, failure=f"a request failed: {error}", log="", log_tail="")
            replies[side] = _replies(rows)
        pairs += [
            Pair(first=order[0], baseline=x, candidate=y, concurrency=len(own), window=number if rules else None)
            for x, y in zip(replies["baseline"], replies["candidate"], strict=True)
        ]
    return Launch(attempt=1, pairs=tuple(pairs), log="", log_tail="")


def _replies(rows: Sequence[Row]) -> list[Reply]:
    return [
        Reply(
            token_ms=() if row.ttft_ms is None else tuple(accumulate(row.itl_ms, initial=row.ttft_ms)),
            usage=(row.prompt_tokens, row.output_tokens) if row.prompt_tokens else None,
            sent_ms=row.due_s * 1000,
            text=row.text,
            finish_reason=row.finish_reason,
            e2e_ms=row.e2e_ms,
            cached_tokens=row.cached_tokens,
        )
        for row in rows
    ]
