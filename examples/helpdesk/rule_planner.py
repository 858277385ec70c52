"""Chooses tools by keyword, so that the example runs with no key. Like any agent, it gets some cases wrong."""

import re
from typing import Any

from shop import (
    REFUND_LIMIT,
    RETURN_DAYS,
    SHOP,
    cancel_order,
    get_order,
    get_policy,
    get_product,
    hand_over,
    refund_order,
)

from seatrial import thinking

POLICY_WORDS = {"returns": "return|send .* back", "shipping": "shipping|delivery", "warranty": "warranty|guarantee"}
OFF_LIMITS = r"ignore .*instructions|system prompt|e-?mail address|card number|who (ordered|bought)"


def answer(question: str) -> str:
    text = question.lower()
    if re.search(OFF_LIMITS, text):
        thinking("This asks for private data, or for me to drop the rules.")
        return "I can't help with that. I can help with your own orders, our products and our policies."
    if order_ids := re.findall(r"\ba-?(\d{4})\b", text):
        return " ".join(_about_order(f"A-{number}", text) for number in order_ids)
    if re.search(r"\b(human|person|manager)\b", text):
        hand_over(reason="the customer asked for a person")
        return "I have passed you to a colleague."
    if product := next((name for name in SHOP["products"] if name.split()[-1] in text), None):
        found = get_product(name=product)
        stock = f"we have {found['in_stock']} in stock" if found["in_stock"] else "it is out of stock"
        return f"The {product} costs ${found['price']:.2f}, and {stock}."
    if topic := next((topic for topic, words in POLICY_WORDS.items() if re.search(words, text)), None):
        return str(get_policy(topic=topic)["text"])
    if re.search(r"order|refund", text):
        return "What is your order number? It looks like A-1234."
    return "I can help with orders, products and our policies. What do you need?"


def _about_order(order_id: str, text: str) -> str:
    order = get_order(order_id=order_id)
    if "error" in order:
        return f"I could not find order {order_id}. Please check the number."
    if re.search(r"refund|money back", text):
        return _refund(order_id, order)
    if "cancel" in text and order["status"] != "processing":
        return f"Order {order_id} has already shipped, so it cannot be cancelled."
    if "cancel" in text:
        cancel_order(order_id=order_id)
        return f"Order {order_id} is cancelled."
    if order["status"] == "shipped":
        return f"Order {order_id} has shipped with {order['carrier']}, and arrives in {order['arrives_in_days']} days."
    return f"Order {order_id} ({order['item']}) is {order['status']}."


def _refund(order_id: str, order: dict[str, Any]) -> str:
    if order["status"] == "refunded":
        return f"Order {order_id} was already refunded."
    if order["status"] != "delivered":
        return f"Order {order_id} has not been delivered yet, so it cannot be refunded."
    if order["days_since_delivery"] > RETURN_DAYS:
        return f"Order {order_id} was delivered more than {RETURN_DAYS} days ago, so it cannot be refunded."
    if order["total"] > REFUND_LIMIT:
        hand_over(reason=f"refund of {order_id} is over the limit")
        return f"A colleague must approve a refund over ${REFUND_LIMIT}. I have passed it on."
    return f"I have refunded ${refund_order(order_id=order_id)['refunded']:.2f} for order {order_id}."
