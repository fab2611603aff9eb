# shellcheck shell=bash

run_benchmarks() {
  node_project benches/clients/typescript/transfer.ts
  node transfer.js | transfer_rows TypeScript
}
