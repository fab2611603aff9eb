# shellcheck shell=bash disable=SC2154
source tests/clients/toolchains.sh

# go_project DIR...: enters a new module outside the checkout, which holds copies of these directories
# and depends on the client as its README says.
go_project() {
  local client=$PWD/clients/go
  use_go
  mkdir -p "$YARD_SCRATCH/go"
  cp -r --parents "$@" "$YARD_SCRATCH/go"
  cd "$YARD_SCRATCH/go" || return
  go mod init user
  go mod edit -require haulyard@v0.0.0 -replace "haulyard=$client"
  go mod tidy
}

run_tests() {
  mkdir -p "$YARD_SCRATCH/go/example"
  readme_example clients/go/README.md go >"$YARD_SCRATCH/go/example/main.go"
  go_project tests/clients/go
  go test -count=1 -timeout 5m ./tests/...
  go run ./example | expect_example_output
}

run_linters() {
  conda_install golangci-lint 'golangci-lint=2.12'
  local lint=("$tools/golangci-lint/bin/golangci-lint" run --allow-parallel-runners --config "$PWD/clients/go/.golangci.yml")
  # Its cache is keyed by content but holds paths, so one shared with another checkout reports generated files.
  export GOLANGCI_LINT_CACHE=$YARD_SCRATCH/golangci-lint
  use_go
  clients/generate --check go
  (cd clients/go && go mod tidy -diff && "${lint[@]}")
  go_project tests/clients/go benches/clients/go
  "${lint[@]}"
}
