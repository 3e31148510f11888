# Copy to .github/workflows/. It expects your own dependencies in requirements-dev.txt, and suite files in evals/.
name: evals
on:
  pull_request:
  schedule:
    - cron: "17 3 * * *"
permissions:
  contents: read
env:
  # Replace YOUR-HOST, YOUR-ORG and TAG-OR-COMMIT with where you get forge-lcdl, and which version.
  FORGE_LCDL_URL: git+https://YOUR-HOST/YOUR-ORG/forge-lcdl.git@TAG-OR-COMMIT

jobs:
  replayed: # no key and no cost
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with: {python-version: "3.12"}
      - run: pip install -r requirements-dev.txt "forge-lcdl @ $FORGE_LCDL_URL"
      - run: pytest evals -m "lcdl and not lcdl_live" --lcdl-markdown "reports/{suite}.md"
      - if: always()
        run: | # a run that stops at a mistake writes no report
          shopt -s nullglob
          for report in reports/*.md; do cat "$report" >> "$GITHUB_STEP_SUMMARY"; done

  live:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with: {python-version: "3.12"}
      - run: pip install -r requirements-dev.txt "forge-lcdl @ $FORGE_LCDL_URL"
      - run: >-
          pytest evals --live --lcdl-jobs 16 --lcdl-max-calls 5000
          --lcdl-out "reports/{suite}.json" --lcdl-html "reports/{suite}.html"
        env:
          LLM_BASE_URL: ${{ vars.LLM_BASE_URL }}
          LLM_MODEL: ${{ vars.LLM_MODEL }}
          LLM_API_KEY: ${{ secrets.LLM_API_KEY }}
      - if: always()
        uses: actions/upload-artifact@v7
        with: {name: reports, path: reports, if-no-files-found: ignore}
