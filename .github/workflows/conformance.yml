# Runs the suites in shards, merges them, compares with the published results, and publishes.
name: Conformance

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

env:
  INSTALL: "--constraint constraints.txt .[onnx]"
  TARGETS: cpu,numba
  OPTIONS: "" # more words for `opgauge run`

jobs:
  shard:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: xargs pip install <<< "$INSTALL"
      - name: Run one shard
        env:
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
        # Failed cases (status 1) are for the report job to judge, and so is the summary.
        run: |
          unset GITHUB_STEP_SUMMARY
          read -ra options <<< "$OPTIONS"
          opgauge run --target "$TARGETS" --shard "$SHARD" "${options[@]}" || [ $? -eq 1 ]
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: shard-${{ matrix.shard }}
          path: opgauge-report/results.json
          overwrite: true

  report:
    needs: shard
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pages: read
    outputs:
      written: ${{ steps.upload.outcome == 'success' }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: xargs pip install <<< "$INSTALL"
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          path: ${{ runner.temp }}/shards
      - name: Fetch the published results
        env:
          GH_TOKEN: ${{ github.token }}
        # Until there are some, there is no baseline and any failure fails the job.
        # They hold the history too, so main must not publish over ones that it failed to fetch.
        run: |
          fetch() {
            site=$(gh api "repos/$GITHUB_REPOSITORY/pages" --jq .html_url) &&
              curl --fail --silent --show-error --location --remove-on-error --retry 3 \
                --output baseline.json "${site%/}/results.json"
          }
          if ! error=$(fetch 2>&1); then
            echo "$error"
            if [[ $GITHUB_REF == refs/heads/main && $error != *" 404"* ]]; then exit 1; fi
            echo "::notice::No baseline"
          fi
      - name: Merge and compare
        run: |
          baseline=()
          if [ -f baseline.json ]; then baseline=(--baseline baseline.json); fi
          opgauge report "$RUNNER_TEMP"/shards/* "${baseline[@]}" --out site
      - if: ${{ !cancelled() && hashFiles('site/report.html') != '' }}
        run: cp site/report.html site/index.html
      - id: upload
        if: ${{ !cancelled() && hashFiles('site/index.html') != '' }}
        uses: actions/upload-pages-artifact@v5
        with:
          path: site

  publish:
    needs: report
    if: ${{ !cancelled() && needs.report.outputs.written == 'true' && github.ref == 'refs/heads/main' }}
    runs-on: ubuntu-latest
    concurrency: pages
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v5
