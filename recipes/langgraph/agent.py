from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from openinference.instrumentation.langchain import LangChainInstrumentor

import seatrial

seatrial.configure()

LangChainInstrumentor().instrument()


@seatrial.tool  # The instrumentor alone would drop the name of a tool's only argument.
def order_status(order: str) -> str:
    """Where an order is."""
    return f"Order {order} has shipped."


model = ChatOpenAI(model="gpt-4o-mini").bind_tools([order_status])
builder = StateGraph(MessagesState)
builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
builder.add_node("tools", ToolNode([order_status]))
builder.add_edge(START, "model")
builder.add_conditional_edges("model", tools_condition)
builder.add_edge("tools", "model")
graph = builder.compile()


@seatrial.trace
def answer(question: str) -> str:
    return graph.invoke({"messages": [("user", question)]})["messages"][-1].content
