name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95
      - run: .ci/run

  minimum-rust:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.90
      - run: cargo test --locked --all-features
      - run: rustup target add armv7-unknown-linux-gnueabihf
      - run: cargo check --locked --target armv7-unknown-linux-gnueabihf --features cli,ledger,http-server,tracing
