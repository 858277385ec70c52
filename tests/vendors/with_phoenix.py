import sys

from helpdesk import QUESTION, converse, order_status, out_of_stock, refusal, stream
from openai import OpenAI
from openinference.instrumentation import using_attributes
from openinference.instrumentation.openai import OpenAIInstrumentor
from phoenix.otel import register

provider = register(project_name="helpdesk", verbose=False, protocol=sys.argv[1] if sys.argv[1:] else None)
OpenAIInstrumentor().instrument(tracer_provider=provider)
tracer, create = provider.get_tracer(__name__), OpenAI().chat.completions.create


@tracer.agent
def helpdesk(question):
    return converse(question, create, tracer.tool(order_status))


with using_attributes(user_id="ann", session_id="chat-1", tags=["beta"]):
    helpdesk(QUESTION)
tracer.chain(name="streamed")(lambda: stream(create))()
refusal(tracer.chain(name="broken")(out_of_stock))
