filter: {agent: helpdesk}
checks: [no_pii, answers]
settle: 2  # seconds of quiet after which a trace counts as finished

# Alerts go to the server's log. To have them in Slack too:
# webhook: ${SLACK_WEBHOOK_URL}
