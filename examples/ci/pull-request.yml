# Replay the recorded replies, with no key and at no cost, and compare them with the target branch's baselines.
# Copy this file to .github/workflows/. It expects marked tests in evals/, and forge-lcdl's git URL in
# requirements-dev.txt.
name: evals
on: pull_request
permissions:
  contents: read

jobs:
  replay:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0 # A shallow clone would lack the target branch.
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: pip install -r requirements-dev.txt
      - run: pytest evals --lcdl-baseline-ref "origin/$GITHUB_BASE_REF" --lcdl-markdown summary.md
      # A run that stops at a mistake writes no report.
      - if: ${{ !cancelled() }}
        run: if [ -f summary.md ]; then cat summary.md >> "$GITHUB_STEP_SUMMARY"; fi
