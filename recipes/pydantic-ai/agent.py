from pydantic_ai import Agent

import seatrial

seatrial.configure()

Agent.instrument_all()
agent = Agent("openai:gpt-4o-mini", name="helpdesk")


@agent.tool_plain
def order_status(order: str) -> str:
    """Where an order is."""
    return f"Order {order} has shipped."


@seatrial.trace
async def answer(question: str) -> str:
    return (await agent.run(question)).output
