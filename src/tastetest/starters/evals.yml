name: evals
on:
  pull_request: # a fork's code runs with no secret and a token that can only read
  schedule:
    - cron: "17 5 * * 1" # every Monday, with --fresh, to catch a model that has drifted
  workflow_dispatch:
permissions:
  contents: read
# A pull request's checks take turns, so that each has the replies that the one before paid for.
concurrency: ${{ github.workflow }}-${{ github.ref }}

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@v10.4.0 # it has no tag for a major version alone
      - run: uv run pytest
      # So that a second try draws no new answers. GitHub shows a pull request's cache to that pull request alone.
      - if: ${{ github.event_name == 'pull_request' }}
        uses: actions/cache/restore@v6
        with:
          path: evals/logs/checks
          key: checks-${{ github.event.pull_request.number }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: checks-${{ github.event.pull_request.number }}-
      - name: Check against the baselines
        timeout-minutes: 60 # on the step, so that the job is still there to save the replies
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          GEMINI_API_KEY: ${{ secrets.GEMINI_API_KEY }}
          OPENROUTER_API_KEY: ${{ secrets.OPENROUTER_API_KEY }}
          AZURE_OPENAI_API_KEY: ${{ secrets.AZURE_OPENAI_API_KEY }}
          AZURE_OPENAI_ENDPOINT: ${{ secrets.AZURE_OPENAI_ENDPOINT }}
          TASTETEST_SECRET: ${{ secrets.TASTETEST_SECRET }} # only if `accept` asks for it
          FRESH: ${{ github.event_name != 'pull_request' && 'yes' || '' }}
        run: |
          # So that the runner takes nothing in a model's text for a command.
          token=$(openssl rand -hex 16)
          echo "::stop-commands::$token"
          trap 'echo "::$token::"' EXIT
          # This is `evals.py check`, watched from the script's first import.
          uv run tastetest check evals.py ${FRESH:+--fresh} --max-cost 5 --markdown summary.md --html report.html &
          # A cancelled job signals only this shell, and the check would go on paying.
          trap 'kill $!; wait $!' INT TERM
          wait $!
      - if: ${{ always() && github.event_name == 'pull_request' && hashFiles('evals/logs/checks/*') != '' }}
        uses: actions/cache/save@v6
        with:
          path: evals/logs/checks
          key: checks-${{ github.event.pull_request.number }}-${{ github.run_id }}-${{ github.run_attempt }}
      - if: ${{ !cancelled() }}
        run: |
          test -f summary.md || echo "**The check did not finish.** The job's log says why." > summary.md
          cat summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: report
          path: |
            summary.md
            report*.html

  # The only job that may write. It runs none of the pull request's code, and never for a fork.
  comment:
    needs: gate
    if: >-
      ${{ !cancelled() && github.event.pull_request.head.repo.full_name == github.repository
      && github.actor != 'dependabot[bot]' }}
    runs-on: ubuntu-latest
    permissions:
      pull-requests: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: report
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: head -c 60000 summary.md | gh pr comment "$NUMBER" --body-file - --edit-last --create-if-none
