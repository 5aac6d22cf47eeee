"""The shapes of vLLM's replies."""

import json
import time
from http import HTTPStatus

from tests.support.model_server.generation import PROMPT_TOKENS

DONE = b"data: [DONE]\n\n"
ERROR_TYPES = {400: "BadRequestError", 404: "NotFoundError", 500: "InternalServerError"}


def event(data):
    return f"data: {json.dumps(data, separators=(',', ':'), ensure_ascii=False)}\n\n".encode()


def error(status, message=None):
    if status == 401:
        return {"error": "Unauthorized"}
    phrase = HTTPStatus(status).phrase
    kind = ERROR_TYPES.get(status, phrase)
    return {"error": {"message": message or phrase, "type": kind, "param": None, "code": status}}


def models(names, root, max_model_len):
    card = {"object": "model", "created": int(time.time()), "owned_by": "vllm", "root": root, "parent": None}
    cards = [{"id": name, **card, "max_model_len": max_model_len, "permission": []} for name in names]
    return {"object": "list", "data": cards}


def metrics(model, slots, tokens):
    series = [
        ("num_requests_running", "gauge", slots.running),
        ("num_requests_waiting", "gauge", slots.waiting),
        ("kv_cache_usage_perc", "gauge", slots.usage / 2),
        ("generation_tokens_total", "counter", tokens),
    ]
    return "".join(
        f'# TYPE vllm:{name} {kind}\nvllm:{name}{{engine="0",model_name="{model}"}} {float(value)}\n'
        for name, kind, value in series
    )


class Completion:
    """The messages of one reply."""

    def __init__(self, request_id, model, stream_options):
        self._head = {"id": request_id, "object": "chat.completion.chunk", "created": int(time.time()), "model": model}
        self._final_usage = stream_options.get("include_usage")
        self._running_usage = self._final_usage and stream_options.get("continuous_usage_stats")

    def opening(self):
        return self._chunk({"role": "assistant", "content": ""}, 0, finish_reason=None)

    def piece(self, text, tokens):
        return self._chunk({"content": text}, tokens, finish_reason=None, token_ids=None)

    def closing(self, finish, tokens):
        last = self._chunk({"content": ""}, tokens, finish_reason=finish, stop_reason=None, token_ids=None)
        usage = event(self._head | {"choices": [], "usage": _usage(tokens)}) if self._final_usage else b""
        return last + usage + DONE

    def whole(self, text, finish, tokens):
        message = {"role": "assistant", "content": text}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": finish, "stop_reason": None}
        return self._head | {"object": "chat.completion", "choices": [choice], "usage": _usage(tokens)}

    def _chunk(self, delta, tokens, **fields):
        usage = {"usage": _usage(tokens)} if self._running_usage else {}
        return event(self._head | {"choices": [{"index": 0, "delta": delta, "logprobs": None, **fields}]} | usage)


def _usage(tokens):
    return {"prompt_tokens": PROMPT_TOKENS, "total_tokens": PROMPT_TOKENS + tokens, "completion_tokens": tokens}
