import anthropic

import seatrial

seatrial.configure()

client = seatrial.instrument(anthropic.Anthropic())
ARGUMENTS = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
TOOLS = [{"name": "order_status", "input_schema": ARGUMENTS}]


@seatrial.tool
def order_status(order: str) -> str:
    """Where an order is."""
    return f"Order {order} has shipped."


@seatrial.trace
def answer(question: str) -> str:
    messages = [{"role": "user", "content": question}]
    for _ in range(5):
        reply = client.messages.create(model="claude-haiku-4-5", max_tokens=1024, messages=messages, tools=TOOLS)
        if reply.stop_reason != "tool_use":
            return "".join(block.text for block in reply.content if block.type == "text")
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": order_status(**block.input)}
            for block in reply.content
            if block.type == "tool_use"
        ]
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
    raise RuntimeError("no answer in five turns")
