# shellcheck shell=bash

run_benchmarks() {
  install_java
  with_client scenario.Bench "$YARD_PLAIN"
}
