# Ask the provider every night, on four machines, and look for a fall in the nights so far.
# Copy this file to .github/workflows/. It stands apart from the pull requests' workflow, because GitHub switches off
# a whole scheduled workflow when a public repository has been idle for 60 days.
name: nightly evals
on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
permissions:
  contents: read
concurrency: nightly-evals # Two runs at once would each save a history that lacks the other.

jobs:
  ask:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: pip install -r requirements-dev.txt
      # The limit on calls holds for each machine.
      - run: pytest evals --live --lcdl-shard "$SHARD/$SHARDS" --lcdl-max-calls 2000 --lcdl-out "parts/{suite}-$SHARD.json"
        env:
          SHARD: ${{ matrix.shard }}
          SHARDS: ${{ strategy.job-total }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }} # Name the variable that your app reads.
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: part-${{ matrix.shard }}
          path: parts
          overwrite: true

  judge:
    needs: ask
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: pip install -r requirements-dev.txt
      - uses: actions/download-artifact@v7
        with:
          pattern: part-*
          path: parts
          merge-multiple: true
      - uses: actions/cache/restore@v5
        with:
          path: nights
          key: nights-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: nights-
      - run: forge-lcdl merge parts/*.json --out "nights/{suite}-{time}.json" --html "pages/{suite}.html" --markdown summary.md
      # A red night belongs in the history too, so the remaining steps run whatever the verdict.
      - if: ${{ !cancelled() }}
        run: forge-lcdl history nights --html history.html --markdown history.md
      - if: ${{ !cancelled() }}
        run: |
          for report in history.md summary.md; do
            if [ -f "$report" ]; then { cat "$report"; echo; } >> "$GITHUB_STEP_SUMMARY"; fi
          done
      - if: ${{ !cancelled() }}
        uses: actions/cache/save@v5
        with:
          path: nights
          key: nights-${{ github.run_id }}-${{ github.run_attempt }}
      # GitHub drops a cache that has not been used for a week, so the artifact holds a copy of the history.
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: history
          path: |
            nights
            pages
            history.html
          overwrite: true
