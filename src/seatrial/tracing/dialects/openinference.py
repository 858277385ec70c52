"""OpenInference's conventions."""

from collections.abc import Mapping
from typing import Any

from seatrial.model.spans import NO_USAGE, Message, RawSpan
from seatrial.tracing.dialects.attributes import first, indexed
from seatrial.tracing.messages import read_messages
from seatrial.tracing.usage import count_tokens
from seatrial.values import parsed

_KINDS = {"LLM": "model", "TOOL": "tool", "AGENT": "agent", "RETRIEVER": "retrieval", "RERANKER": "retrieval"}


def read(raw: RawSpan) -> dict[str, Any] | None:
    attributes = raw.attributes
    if "openinference.span.kind" not in attributes:
        return None
    kind = _KINDS.get(str(attributes["openinference.span.kind"]).upper(), "other")
    if kind == "model":
        return _model_call(attributes)
    return {
        "kind": kind,
        "name": attributes.get("tool.name") if kind == "tool" else None,
        "input": parsed(attributes.get("input.value")),
        "output": parsed(attributes.get("output.value")),
    }


def _model_call(attributes: Mapping[str, Any]) -> dict[str, Any]:
    usage = count_tokens(
        attributes.get("llm.token_count.prompt"),
        attributes.get("llm.token_count.completion"),
        attributes.get("llm.token_count.prompt_details.cache_read"),
        attributes.get("llm.token_count.prompt_details.cache_write"),
        includes_cached=True,
    )
    return {
        "kind": "model",
        "model": first(attributes, "llm.model_name", "llm.request.model_name"),
        "provider": first(attributes, "llm.provider", "llm.system"),
        "call_id": _response_id(parsed(attributes.get("output.value"))),
        "input": _messages(attributes, "llm.input_messages", "user"),
        "output": _messages(attributes, "llm.output_messages", "assistant"),
        "stop_reason": attributes.get("llm.finish_reason"),
        "usage": None if usage is NO_USAGE else usage,
    }


def _response_id(response: Any) -> Any:
    if isinstance(response, dict) and isinstance(response.get("llm_output"), dict):  # LangChain
        response = response["llm_output"]
    return response.get("id") if isinstance(response, dict) else None


def _messages(attributes: Mapping[str, Any], prefix: str, role: str) -> list[Message] | None:
    return read_messages([_message(flat) for flat in indexed(attributes, prefix)], role) or None


def _message(flat: Mapping[str, Any]) -> dict[str, Any]:
    # Anthropic's tool calls are listed under `contents` too; only those under `tool_calls` are taken.
    parts = [
        {"type": part.get("message_content.type", "text"), "text": part["message_content.text"]}
        for part in indexed(flat, "message.contents")
        if "message_content.text" in part
    ]
    calls = [
        {
            "id": call.get("tool_call.id"),
            "name": call.get("tool_call.function.name"),
            "arguments": call.get("tool_call.function.arguments"),
        }
        for call in indexed(flat, "message.tool_calls")
    ]
    return {
        "role": "tool" if "message.tool_call_id" in flat else flat.get("message.role"),
        "content": parts or flat.get("message.content"),
        "tool_calls": calls,
        "tool_call_id": flat.get("message.tool_call_id"),
    }
