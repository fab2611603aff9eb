# shellcheck shell=bash disable=SC2154
# Go and Node.js: the machine's own if they are new enough, and otherwise conda-forge's.
# Needs tests/install.sh.

# at_least MINIMUM TEXT: whether the first version number in TEXT is MINIMUM or later.
at_least() {
  [[ $2 =~ [0-9]+\.[0-9]+ ]] && printf '%s\n' "$1" "${BASH_REMATCH[0]}" | sort --version-sort --check=quiet
}

use_go() {
  at_least 1.26 "$(go version 2>/dev/null)" && return
  conda_install go 'go-nocgo=1.26'
  PATH=$tools/go/bin:$PATH
}

# Also installs the TypeScript client's dependencies and tools.
use_node() {
  if ! at_least 20.0 "$(node --version 2>/dev/null)" || ! command -v npm >/dev/null; then
    conda_install nodejs 'nodejs=22'
    PATH=$tools/nodejs/bin:$PATH
  fi
  [ clients/typescript/node_modules/.package-lock.json -nt clients/typescript/package-lock.json ] ||
    npm ci --prefix clients/typescript --ignore-scripts --no-audit --no-fund >&2
}
