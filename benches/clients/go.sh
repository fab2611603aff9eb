# shellcheck shell=bash

run_benchmarks() {
  go_project benches/clients/go
  go run ./benches/clients/go | transfer_rows Go
}
