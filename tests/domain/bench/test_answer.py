import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paddock.domain.bench.answer import read_answer


def event(**fields):
    return f"data: {json.dumps(fields, ensure_ascii=False)}\r\n\r\n".encode()


def says(text, finish=None, **more):
    return event(choices=[{"delta": {"content": text}, "finish_reason": finish, **more}])


ROLE, DONE = event(choices=[{"delta": {"role": "assistant", "content": ""}}]), b"data: [DONE]\n\n"


def usage(tokens):
    return event(choices=[], usage={"prompt_tokens": 5, "completion_tokens": tokens})


def test_a_role_a_comment_and_a_usage_are_no_tokens():
    answer = read_answer(
        [(1, ROLE), (5, b": ping\n\n"), (10, says("a")), (30, says("b", "stop")), (99, usage(2) + DONE)]
    )
    assert (answer.token_ms, answer.e2e_ms, answer.text, answer.error) == ([10, 30], 30, "ab", None)
    assert (answer.prompt_tokens, answer.output_tokens, answer.is_estimated) == (5, 2, False)


def test_a_chunk_of_several_tokens_is_counted_or_else_estimated():
    counted = read_answer([(10, says("a", token_ids=[1])), (40, says("bcd", "length", token_ids=[2, 3, 4]))])
    estimated = read_answer([(10, says("a")), (40, says("bbbcccddd", "length") + usage(4))])
    assert counted.token_ms == estimated.token_ms == [10, 40, 40, 40]
    assert (counted.is_estimated, estimated.is_estimated) == (False, True)


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        (b"", "the stream ended before the reply did"),
        (says("b", "stop")[:-9], "the stream ended before the reply did"),
        (event(error={"message": "out of memory"}) + DONE, "the server reported: out of memory"),
        (b"data: {]\n\n", "malformed event"),
        (b"data: " + b"[" * 100_000 + b"\n\n", "malformed event"),
    ],
    ids=["cut", "cut in an event", "error", "not JSON", "deep"],
)
def test_a_stream_that_fails_keeps_what_arrived(ending, cause):
    answer = read_answer([(10, says("a")), (20, ending)])
    assert answer.token_ms == [10] and cause in answer.error


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text(min_size=1), min_size=1, max_size=6), st.integers(1, 90))
def test_a_token_has_arrived_with_the_end_of_its_line_however_the_reads_fall(texts, size):
    events = [says(text) for text in texts]
    data = b"".join([*events, DONE])
    answer = read_answer([(at // size, data[at : at + size]) for at in range(0, len(data), size)])
    ends = [len(b"".join(events[: number + 1])) - len(b"\r\n\r\n") for number in range(len(events))]
    assert (answer.text, answer.token_ms, answer.error) == ("".join(texts), [end // size for end in ends], None)


@pytest.mark.parametrize(
    "rewritten",
    [
        lambda data: data.replace(b"\r\n", b"\r"),
        lambda data: data.replace(b"\r\n\r\n", b"\n"),
        lambda data: data.replace(b' [{"delta"', b'\r\ndata: [{"delta"'),
        lambda data: data.replace(b"data: ", b"id: 1\nevent: message\ndata:"),
        lambda data: b"event: ping\ndata: still here\n\n" + data,
    ],
    ids=["bare CR", "no empty line", "two lines", "other fields", "a ping"],
)
def test_events_are_read_as_the_standard_defines_them(rewritten):
    reads = [(0, "\ufeff".encode()), (10, rewritten(says("a"))), (30, rewritten(says("b", "stop") + DONE))]
    answer = read_answer(reads)
    assert (answer.token_ms, answer.text, answer.error) == ([10, 30], "ab", None)


def test_an_empty_delta_before_the_first_token_or_after_the_last_is_no_token():
    early = read_answer([(1, says("")), (200, says("a")), (400, says("", "stop") + usage(2))])
    late = read_answer([(200, says("a")), (700, says("", "length") + usage(1))])
    assert (early.token_ms, late.token_ms, late.e2e_ms) == ([200, 400], [200], 200)


@pytest.mark.parametrize(
    "delta",
    [
        {"content": [{"type": "text", "text": "a"}]},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "a"}]}]},
        {"reasoning_content": "a", "content": None},
        {"reasoning_details": [{"type": "reasoning.text", "text": "a"}]},
        {"function_call": {"arguments": "a"}},
    ],
)
def test_reasoning_and_lists_of_parts_hold_a_token(delta):
    answer = read_answer([(10, event(choices=[{"delta": delta}])), (30, says("b", "stop"))])
    assert (answer.token_ms, answer.text) == ([10, 30], "ab")
