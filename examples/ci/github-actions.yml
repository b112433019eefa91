# Copy to .github/workflows/. It expects gate.toml at the root of your repository:
# `specparity gate --init` writes one that runs on these CPU runners.
name: Speculative decoding gate

on:
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

env:
  # specparity is not on PyPI. Put its git URL here, with a commit, or the path of a checkout.
  SPECPARITY: git+https://example.com/YOUR-COPY/specparity.git@COMMIT

jobs:
  shard:
    runs-on: ubuntu-latest # or your GPU runners, with --jobs below
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install specparity and the engine
        run: pip install "$SPECPARITY" torch transformers
      - name: Run this shard
        env:
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
        # The merge gives the answer. Only status 2, a mistake in the setup, fails here.
        run: |
          status=0
          specparity gate gate.toml --shard "$SHARD" --out shard || status=$?
          case "$status" in 0 | 1 | 3) ;; *) exit "$status" ;; esac
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: gate-shard-${{ matrix.shard }}
          path: shard
          overwrite: true

  gate:
    needs: shard
    # A shard that was lost shows as cells that did not run, which is no pass.
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install specparity
        run: pip install "$SPECPARITY"
      - uses: actions/download-artifact@v4
        with:
          pattern: gate-shard-*
          path: shards
      - name: Merge the shards
        run: specparity merge gate.toml shards --out gate-out
      - name: Show the summary
        if: always()
        run: if [ -f gate-out/report.md ]; then cat gate-out/report.md >> "$GITHUB_STEP_SUMMARY"; fi
      # At a release, commit this artifact's report.json as the file that `baseline` names.
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: gate-report
          path: gate-out
          overwrite: true
