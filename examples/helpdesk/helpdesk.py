"""A shop's helpdesk. Set HELPDESK_MODEL to openai:NAME or anthropic:NAME to have a model plan its tool calls."""

import os
import sys

import model_planner
import rule_planner

MODEL = os.environ.get("HELPDESK_MODEL")

if not MODEL:
    print("The helpdesk is running on its rule-based planner. Set HELPDESK_MODEL to use a model.", file=sys.stderr)


def answer(question: str) -> str:
    return model_planner.answer(question, MODEL) if MODEL else rule_planner.answer(question)
