"""Tracing inside the user's process, on OpenTelemetry. Nothing here may raise into the user's code."""
