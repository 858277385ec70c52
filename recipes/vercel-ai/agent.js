import { text } from "node:stream/consumers";
import { openai } from "@ai-sdk/openai";
import { OpenTelemetry } from "@ai-sdk/otel";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-proto";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import { generateText, isStepCount, registerTelemetry, tool } from "ai";
import { z } from "zod";

// The exporter reads its address from OTEL_EXPORTER_OTLP_ENDPOINT, which a run sets for each trial.
const provider = new NodeTracerProvider({ spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter())] });
provider.register();
registerTelemetry(new OpenTelemetry());

const order_status = tool({
  description: "Where an order is.",
  inputSchema: z.object({ order: z.string() }),
  execute: async ({ order }) => `Order ${order} has shipped.`,
});

try {
  const result = await generateText({
    model: openai("gpt-4o-mini"),
    tools: { order_status },
    stopWhen: isStepCount(5),
    prompt: await text(process.stdin),
  });
  console.log(result.text);
} finally {
  await provider.shutdown(); // Sends the spans.
}
