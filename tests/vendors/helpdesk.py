"""The agent that each program here traces. None of them knows of Seatrial."""

import json
import os
import sys

QUESTION = "Where is order A17?"


def _stay_on_loopback(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", "localhost"):
        print(f"an SDK was about to call {arguments[0]}", file=sys.stderr, flush=True)
        os._exit(1)


sys.addaudithook(_stay_on_loopback)


def order_status(order: str) -> str:
    """Where an order is."""
    return f"{order} has shipped"


def converse(question, create, tool, **options):
    """Two model calls with a tool call between them."""
    messages = [{"role": "user", "content": question}]
    while True:
        reply = create(model="gpt-4o-mini", messages=list(messages), **options).choices[0].message
        if not reply.tool_calls:
            return reply.content
        (call,) = reply.tool_calls
        result = tool(**json.loads(call.function.arguments))
        messages += [reply.model_dump(exclude_none=True), {"role": "tool", "tool_call_id": call.id, "content": result}]


def stream(create):
    messages = [{"role": "user", "content": "Say that it has shipped."}]
    list(create(model="gpt-4o-mini", messages=messages, stream=True, stream_options={"include_usage": True}))


def refusal(call, *arguments, **options):
    """What a call that must fail says."""
    try:
        call(*arguments, **options)
    except Exception as error:
        return str(error)
    raise AssertionError("it did not fail")


def out_of_stock():
    raise LookupError("out of stock")
