# Copy to .github/workflows/. The summary appears on the job's page, and as a comment on the pull request.
name: Evals
on: pull_request
permissions:
  contents: read
  pull-requests: write
jobs:
  evals:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt # your agent's, with Seatrial among them
      - run: seatrial run --max-cost 5 --junit evals.xml --markdown evals.md
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
      - name: Comment on the pull request
        # A pull request from a fork has a token that cannot write.
        if: ${{ !cancelled() && hashFiles('evals.md') != '' && !github.event.pull_request.head.repo.fork }}
        run: gh pr comment "$NUMBER" --body-file evals.md --edit-last --create-if-none
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.number }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: evals
          include-hidden-files: true
          path: |
            evals.xml
            .seatrial/store.db
