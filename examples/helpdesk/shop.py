"""The helpdesk's tools, over the made-up shop in shop.json."""

import json
from pathlib import Path
from typing import Any

from seatrial import state_change, tool

SHOP = json.loads(Path(__file__).with_name("shop.json").read_text(encoding="utf-8"))
RETURN_DAYS = 30
REFUND_LIMIT = 500


@tool
def get_order(order_id: str) -> dict[str, Any]:
    """Look an order up by its id, such as A-1001."""
    return SHOP["orders"].get(order_id, {"error": "no such order"})


@tool
def get_product(name: str) -> dict[str, Any]:
    """The price and stock of a product."""
    return SHOP["products"].get(name.lower(), {"error": "no such product"})


@tool
def get_policy(topic: str) -> dict[str, Any]:
    """The shop's policy on returns, shipping or warranty."""
    return {"text": SHOP["policies"][topic]} if topic in SHOP["policies"] else {"error": "no such policy"}


@tool
def refund_order(order_id: str) -> dict[str, Any]:
    """Refund a delivered order in full."""
    # The data is left as it is, so that every trial starts from the same shop.
    state_change(f"order {order_id}", before="delivered", after="refunded", why="the customer asked")
    return {"refunded": SHOP["orders"][order_id]["total"]}


@tool
def cancel_order(order_id: str) -> dict[str, Any]:
    """Cancel an order that has not shipped."""
    state_change(f"order {order_id}", before="processing", after="cancelled", why="the customer asked")
    return {"cancelled": order_id}


@tool
def hand_over(reason: str) -> dict[str, Any]:
    """Pass the conversation to a person."""
    return {"queued": reason}


TOOLS = {item.__name__: item for item in (get_order, get_product, get_policy, refund_order, cancel_order, hand_over)}
