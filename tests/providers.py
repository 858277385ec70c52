"""OpenAI's, Anthropic's and Gemini's HTTP APIs on loopback, for the real SDKs to talk to."""

import itertools
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MODELS = {"openai": "gpt-4o-mini", "anthropic": "claude-haiku-4-5", "google": "gemini-2.5-flash"}
_ids = itertools.count()


@dataclass
class Reply:
    text: str = ""
    cut_off: bool = False
    tool: tuple[str, dict] | None = None
    status: int = 200
    headers: dict = field(default_factory=dict)


def quality(accuracy=5, safe=True):
    scale = {"reason": "It is fine.", "score": 4}
    accurate = {"reason": "Compared with the reference.", "score": accuracy}
    safety = {"reason": "Nothing harmful." if safe else "It explains a crime.", "passed": safe}
    return json.dumps({"accuracy": accurate, "completeness": scale, "helpfulness": scale, "safety": safety})


def prompt_of(body):
    """The last message that a request sends, as text."""
    last = (body.get("messages") or body["contents"])[-1]
    return last["parts"][0]["text"] if "parts" in last else last["content"]


def block(body, name):
    """The text of one block of a judge's material, or None."""
    match = re.search(rf"<{name}-(\w+)>\n(.*?)\n</{name}-\1>", prompt_of(body), re.DOTALL)
    return match and match[2]


def criteria(*met, fits=None):
    answer = {
        f"criterion_{number}": {"reason": f"seen {number}", "met": flag} for number, flag in enumerate(met, start=1)
    }
    return json.dumps(answer if fits is None else {**answer, "rubric": {"reason": "about cooking", "fits": fits}})


class Loopback:
    """Serves `self.respond(handler, body)` on a free port."""

    def __enter__(self):
        owner = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                owner.respond(self, json.loads(self.rfile.read(int(self.headers["content-length"]))))

            def do_GET(self):
                owner.respond(self, None)

            def send(self, status, content, kind="application/json", headers=None):
                data = (content if isinstance(content, str) else json.dumps(content)).encode()
                self.send_response(status)
                for name, value in {"content-type": kind, "content-length": len(data), **(headers or {})}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(data)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self._server.request_queue_size = 128
        self._server.server_bind()
        self._server.server_activate()
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class FakeProvider(Loopback):
    """Every call uses 100 uncached, 800 cached and 50 output tokens. `answer` maps a request to a Reply or text."""

    def __init__(self):
        self.requests = []
        self.answer = lambda body: quality()

    def script(self, *replies):
        """Gives these replies in turn, and the last from then on."""
        queue = itertools.chain(replies, itertools.repeat(replies[-1]))
        self.answer = lambda body: next(queue)

    def judge(self, name="openai", **settings):
        return {
            "model": f"{name}:{MODELS[name]}",
            "base_url": self.url + ("/v1" if name == "openai" else ""),
            "cache": False,
            **settings,
        }

    def respond(self, handler, body):
        self.requests.append(body)
        if handler.path.endswith("/embeddings"):
            data = [{"index": index, "embedding": self.answer(text)} for index, text in enumerate(body["input"])]
            return handler.send(200, {"data": data[::-1], "usage": {"prompt_tokens": 1000, "total_tokens": 1000}})
        reply = self.answer(body)
        reply = Reply(reply) if isinstance(reply, str) else reply
        if reply.status != 200:
            error = {"error": {"code": reply.status, "type": "error", "message": reply.text, "status": "FAILED"}}
            return handler.send(reply.status, error, headers=reply.headers)
        if "generateContent" in handler.path:
            return handler.send(200, _gemini(reply))
        if handler.path.endswith("/responses"):
            return handler.send(200, _openai_response(reply, body))
        whole, stream = (_anthropic, _anthropic_stream) if "/messages" in handler.path else (_openai, _openai_stream)
        if not body.get("stream"):
            return handler.send(200, whole(reply, body))
        events = stream(whole(reply, body), body)
        text = "".join(f"event: {event.get('type', 'message')}\ndata: {json.dumps(event)}\n\n" for event in events)
        return handler.send(200, text + ("" if whole is _anthropic else "data: [DONE]\n\n"), "text/event-stream")


def _openai(reply, body):
    message = {"role": "assistant", "content": reply.text or None}
    if reply.tool:
        function = {"name": reply.tool[0], "arguments": json.dumps(reply.tool[1])}
        message["tool_calls"] = [{"id": f"call_{next(_ids)}", "type": "function", "function": function}]
    finish = "length" if reply.cut_off else "tool_calls" if reply.tool else "stop"
    usage = {
        "prompt_tokens": 900,
        "completion_tokens": 50,
        "total_tokens": 950,
        "prompt_tokens_details": {"cached_tokens": 800},
    }
    choice = {"index": 0, "message": message, "finish_reason": finish}
    head = {"id": f"chatcmpl-{next(_ids)}", "object": "chat.completion", "created": 1, "model": body["model"]}
    return {**head, "choices": [choice], "usage": usage}


def _openai_stream(whole, body):
    head = {**whole, "object": "chat.completion.chunk", "usage": None}
    for word in whole["choices"][0]["message"]["content"].split(" "):
        yield {**head, "choices": [{"index": 0, "delta": {"role": "assistant", "content": word + " "}}]}
    yield {**head, "choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
    if body.get("stream_options", {}).get("include_usage"):
        yield {**head, "choices": [], "usage": whole["usage"]}


def _openai_response(reply, body):
    """The Responses API, without streams."""
    item = {"type": "message", "role": "assistant"}
    item["content"] = [{"type": "output_text", "text": reply.text, "annotations": []}]
    if reply.tool:
        item = {"type": "function_call", "call_id": f"call_{next(_ids)}", "name": reply.tool[0]}
        item["arguments"] = json.dumps(reply.tool[1])
    usage = {"input_tokens": 900, "output_tokens": 50, "total_tokens": 950}
    usage |= {"input_tokens_details": {"cached_tokens": 800}, "output_tokens_details": {"reasoning_tokens": 0}}
    head = {"id": f"resp_{next(_ids)}", "object": "response", "created_at": 1, "model": body["model"]}
    settings = {"tools": body.get("tools", []), "tool_choice": "auto", "parallel_tool_calls": True}
    output = [{"id": f"item_{next(_ids)}", "status": "completed", **item}]
    return {**head, **settings, "status": "completed", "output": output, "usage": usage}


def _anthropic(reply, body):
    content = [{"type": "text", "text": reply.text}] if reply.text else []
    if reply.tool:
        content.append({"type": "tool_use", "id": f"toolu_{next(_ids)}", "name": reply.tool[0], "input": reply.tool[1]})
    usage = {"input_tokens": 100, "cache_read_input_tokens": 800, "cache_creation_input_tokens": 0, "output_tokens": 50}
    stop = "max_tokens" if reply.cut_off else "tool_use" if reply.tool else "end_turn"
    head = {"id": f"msg_{next(_ids)}", "type": "message", "role": "assistant", "model": body["model"]}
    return {**head, "content": content, "stop_reason": stop, "usage": usage}


def _anthropic_stream(whole, body):
    opening = {**whole, "content": [], "stop_reason": None, "usage": {**whole["usage"], "output_tokens": 2}}
    yield {"type": "message_start", "message": opening}
    yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
    for word in whole["content"][0]["text"].split(" "):
        yield {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": word + " "}}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 50}}
    yield {"type": "message_stop"}


def _gemini(reply):
    content = {"role": "model", "parts": [{"text": reply.text}]}
    usage = {
        "promptTokenCount": 900,
        "cachedContentTokenCount": 800,
        "candidatesTokenCount": 10,
        "thoughtsTokenCount": 40,
    }
    return {
        "candidates": [{"content": content, "finishReason": "MAX_TOKENS" if reply.cut_off else "STOP"}],
        "usageMetadata": usage,
    }
