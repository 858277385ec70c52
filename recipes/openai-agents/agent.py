from agents import Agent, Runner, function_tool
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

import seatrial

seatrial.configure()

# This replaces the SDK's own exporter, which sends traces to OpenAI.
OpenAIAgentsInstrumentor().instrument(exclusive_processor=True)


@function_tool
def order_status(order: str) -> str:
    """Where an order is."""
    return f"Order {order} has shipped."


agent = Agent(name="helpdesk", model="gpt-4o-mini", tools=[order_status])


@seatrial.trace
async def answer(question: str) -> str:
    return (await Runner.run(agent, question)).final_output
