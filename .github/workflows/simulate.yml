name: simulate

on:
  pull_request:
  schedule:
    - cron: "17 2 * * *"

permissions:
  contents: read

jobs:
  checks:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run

  seeds:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        shard: ${{ fromJSON(github.event_name == 'schedule' && '["1/4", "2/4", "3/4", "4/4"]' || '["1/1"]') }}
    env:
      SEEDS: ${{ github.event_name == 'schedule' && 2000000 || 10000 }}
      SHARD: ${{ matrix.shard }}
      # A pull request keeps its seeds when it is run again; each night has new ones.
      SALT: ${{ github.event_name == 'schedule' && github.run_id || github.sha }}
    steps:
      - uses: actions/checkout@v4
      - run: cargo build --release --locked
      - run: target/release/fencepost replay tests/corpus
      - run: >-
          target/release/fencepost sim --seeds "$SEEDS" --shard "$SHARD" --commit "$SALT"
          --require-probes --junit junit.xml
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: failures-${{ strategy.job-index }}
          path: |
            failures
            junit.xml

  faults:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: cargo build --release --locked
      - run: target/release/fencepost faults
      - run: target/release/fencepost faults --weaken
      - run: target/release/fencepost explore
      - run: target/release/fencepost conform --seeds 1000
