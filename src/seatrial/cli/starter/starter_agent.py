"""A stand-in for your agent. Point `agent:` in seatrial.yaml at your own function."""

import re

from seatrial import tool

MILLIONS = {"Tokyo": 37, "Delhi": 34, "Cairo": 23}


@tool
def population(city: str) -> int | None:
    return MILLIONS.get(city)


def answer(question: str) -> str:
    asked = re.search(r"population of (\w+)", question)
    if not asked:
        return "Ask me about the population of a city."
    millions = population(asked[1])
    if millions is None:
        return f"I do not know the population of {asked[1]}."
    return f"About {millions} million people live in {asked[1]}."
