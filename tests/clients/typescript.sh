# shellcheck shell=bash
source tests/clients/toolchains.sh

# node_project FILE...: enters a new project outside the checkout, installs the client there as its README
# says, and compiles copies of the files against it.
node_project() {
  local client=$PWD/clients/typescript project=$YARD_SCRATCH/typescript
  use_node
  mkdir "$project"
  cp "$@" "$project"
  (cd "$client" && npm pack --silent --pack-destination "$project" >&2)
  cd "$project" || return
  echo '{"type": "module"}' >package.json
  npm install --silent --no-audit --no-fund ./haulyard-*.tgz
  "$client/node_modules/.bin/tsc" --strict --skipLibCheck --target es2023 --module nodenext --types node ./*.ts
}

run_tests() {
  readme_example clients/typescript/README.md ts >"$YARD_SCRATCH/example.ts"
  node_project tests/clients/typescript/*.ts "$YARD_SCRATCH/example.ts"
  # One file at a time, since the tests restart their server.
  node --test --test-concurrency=1 --test-timeout=180000 --test-reporter=spec ./*.test.js
  node example.js | expect_example_output
}

run_linters() {
  use_node
  clients/generate --check typescript
  cd clients/typescript || return
  node_modules/.bin/biome check --error-on-warnings . ../../{tests,benches}/clients/typescript
  node_modules/.bin/tsc --noEmit
}
