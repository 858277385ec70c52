"""OpenTelemetry's GenAI conventions."""

from collections.abc import Mapping
from typing import Any

from seatrial.model.spans import NO_USAGE, RawSpan
from seatrial.tracing.dialects.attributes import first
from seatrial.tracing.messages import read_messages
from seatrial.tracing.usage import count_tokens
from seatrial.values import parsed

OPERATION = "gen_ai.operation.name"
TOOL_NAME = "gen_ai.tool.name"
TOOL_ARGUMENTS = "gen_ai.tool.call.arguments"
TOOL_RESULT = "gen_ai.tool.call.result"
INPUT_MESSAGES = "gen_ai.input.messages"
OUTPUT_MESSAGES = "gen_ai.output.messages"
REQUEST_MODEL = "gen_ai.request.model"
FINISH_REASONS = "gen_ai.response.finish_reasons"
INPUT_TOKENS = "gen_ai.usage.input_tokens"
OUTPUT_TOKENS = "gen_ai.usage.output_tokens"
CACHE_READ_TOKENS = "gen_ai.usage.cache_read.input_tokens"
CACHE_WRITE_TOKENS = "gen_ai.usage.cache_creation.input_tokens"

_KINDS = {
    "chat": "model",
    "text_completion": "model",
    "generate_content": "model",
    "execute_tool": "tool",
    "invoke_agent": "agent",
    "retrieval": "retrieval",
}


def read(raw: RawSpan) -> dict[str, Any] | None:
    attributes = raw.attributes
    if OPERATION in attributes:
        kind = _KINDS.get(str(attributes[OPERATION]))
    else:  # Older emitters name no operation.
        kind = "model" if REQUEST_MODEL in attributes else "tool" if TOOL_NAME in attributes else None
    if kind == "model":
        return _model_call(attributes)
    if kind == "tool":
        return {
            "kind": kind,
            "name": attributes.get(TOOL_NAME) or raw.name.removeprefix("execute_tool "),
            "call_id": attributes.get("gen_ai.tool.call.id"),
            "input": parsed(attributes.get(TOOL_ARGUMENTS)),
            "output": parsed(first(attributes, TOOL_RESULT, "anthropic.tool_result.content")),
        }
    return {"kind": kind, "output": parsed(attributes.get("final_result"))} if kind else None


def _model_call(attributes: Mapping[str, Any]) -> dict[str, Any]:
    usage = count_tokens(
        first(attributes, INPUT_TOKENS, "gen_ai.usage.prompt_tokens"),
        first(attributes, OUTPUT_TOKENS, "gen_ai.usage.completion_tokens"),
        first(attributes, CACHE_READ_TOKENS, "gen_ai.usage.cache_read_input_tokens"),
        first(
            attributes,
            CACHE_WRITE_TOKENS,
            "gen_ai.usage.cache_write.input_tokens",
            "gen_ai.usage.cache_creation_input_tokens",
        ),
        includes_cached=True,
    )
    reasons = parsed(first(attributes, "anthropic.message.stop_reason", FINISH_REASONS))
    system = read_messages(attributes.get("gen_ai.system_instructions"), "system")
    return {
        "kind": "model",
        "model": first(attributes, "gen_ai.response.model", REQUEST_MODEL),
        "provider": first(attributes, "gen_ai.provider.name", "gen_ai.system"),
        "call_id": attributes.get("gen_ai.response.id"),
        "input": system + read_messages(attributes.get(INPUT_MESSAGES)) or None,
        "output": read_messages(attributes.get(OUTPUT_MESSAGES), "assistant") or None,
        "stop_reason": next(iter(reasons), None) if isinstance(reasons, list | tuple) else reasons,
        "usage": None if usage is NO_USAGE else usage,
    }
