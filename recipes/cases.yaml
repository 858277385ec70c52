- id: shipped
  input: Where is order A17?
  expected_facts: [shipped]
  expected_tools: [{name: order_status, args: {order: A17}}]
  max_steps: 3
  checks: [{cost: 0.01}]
