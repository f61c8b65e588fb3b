name: evals
on: pull_request
permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    env:
      MODEL: gpt-6-luna # the one that evals/baseline.csv was made with
    steps:
      - uses: actions/checkout@v7
      - uses: astral-sh/setup-uv@v10.4.0 # it has no tag for a major version alone
      - run: uv run pytest
      - name: Run the eval
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        # Exit 3 means unscored rows, which the gate reports.
        run: uv run python evals.py --model "$MODEL" --name candidate --max-cost 5 || test $? -eq 3
      - name: Compare with the baseline
        run: uv run tastetest compare evals/baseline.csv candidate --gate --markdown summary.md --html report.html
      - if: always()
        run: test ! -f summary.md || cat summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: report
          path: report.html
