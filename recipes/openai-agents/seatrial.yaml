agent: agent.py:answer
cases: ../cases.yaml
