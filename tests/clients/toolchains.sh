# shellcheck shell=bash disable=SC2154
# Go, Node.js and Java: the machine's own if their versions suit, and otherwise conda-forge's.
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
  if ! at_least 20.11 "$(node --version 2>/dev/null)" || ! command -v npm >/dev/null; then
    conda_install nodejs 'nodejs=22'
    PATH=$tools/nodejs/bin:$PATH
  fi
  local installed=clients/typescript/node_modules/.installed-from
  cmp -s clients/typescript/package-lock.json $installed && return
  npm ci --prefix clients/typescript --include=dev --ignore-scripts --no-audit --no-fund >&2
  cp clients/typescript/package-lock.json $installed
}

# The linters and Hive 4 need Java 17, and Spark 3.5 runs on no later one. Also installs Maven.
use_java() {
  command -v mvn >/dev/null || apt_install maven
  JAVA_HOME=$(java -XshowSettings:properties -version 2>&1 | sed -n 's/^ *java.home = //p' || true)
  if [[ -z $JAVA_HOME || $("$JAVA_HOME/bin/javac" -version 2>&1) != *'javac 17'* ]]; then
    conda_install java17 openjdk=17
    JAVA_HOME=$tools/java17/lib/jvm
    # It brings its own authorities, which lack any that the machine has added, such as a proxy's.
    local trusted=/etc/ssl/certs/java/cacerts
    [ ! -f $trusted ] || MAVEN_OPTS="-Djavax.net.ssl.trustStore=$trusted ${MAVEN_OPTS:-}"
  fi
  export JAVA_HOME PATH=$JAVA_HOME/bin:$PATH
}
