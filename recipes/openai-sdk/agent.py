import json

import openai

import seatrial

seatrial.configure()

client = seatrial.instrument(openai.OpenAI())
ARGUMENTS = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
TOOLS = [{"type": "function", "function": {"name": "order_status", "parameters": ARGUMENTS}}]


@seatrial.tool
def order_status(order: str) -> str:
    """Where an order is."""
    return f"Order {order} has shipped."


@seatrial.trace
def answer(question: str) -> str:
    messages = [{"role": "user", "content": question}]
    for _ in range(5):
        reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=TOOLS).choices[0].message
        if not reply.tool_calls:
            return reply.content
        messages.append(reply.to_dict())
        for call in reply.tool_calls:
            result = order_status(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    raise RuntimeError("no answer in five turns")
