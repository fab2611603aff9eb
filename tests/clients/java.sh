# shellcheck shell=bash disable=SC2154
# The Java client. Maven works on a copy, so that nothing is built in the checkout.

java_project=$YARD_SCRATCH/java/clients/java

# maven DIRECTORY ARGUMENT...: short runs are quickest without the optimising compiler.
maven() {
  MAVEN_OPTS="-XX:TieredStopAtLevel=1 -XX:+UseSerialGC ${MAVEN_OPTS:-}" \
    mvn --batch-mode --no-transfer-progress --file "$java_project/$1" "${@:2}" >&2
}

copy_java() {
  { command -v mvn && command -v javac; } >/dev/null || apt_install default-jdk-headless maven
  mkdir -p "$YARD_SCRATCH/java"
  tar -c --exclude=target proto clients/java | tar -x -C "$YARD_SCRATCH/java"
}

# Installs the client in the local Maven repository, and builds the programs that use it.
install_java() {
  [ ! -f "$java_project/classpath" ] || return 0
  copy_java
  maven . install
  maven scenario --quiet compile dependency:build-classpath -Dmdep.outputFile="$java_project/classpath"
}

# with_client CLASS ARGUMENT...
with_client() {
  java -cp "$java_project/scenario/target/classes:$(cat "$java_project/classpath")" "$@"
}

run_tests() {
  install_java
  maven scenario test
  readme_example clients/java/README.md java >"$java_project/Example.java"
  with_client -Dfile.encoding=UTF-8 -Dstdout.encoding=UTF-8 "$java_project/Example.java" |
    diff - <(readme_example clients/java/README.md text)
}

# lint_modules MODULE...
lint_modules() {
  local formatter=google-java-format-1.28.0-all-deps.jar
  copy_java
  [ -f "$tools/$formatter" ] || maven . --quiet --non-recursive dependency:copy -DoutputDirectory="$tools" \
    -Dartifact=com.google.googlejavaformat:google-java-format:1.28.0:jar:all-deps
  find "${@/#/clients/java/}" -path '*/src/*.java' -print0 |
    xargs -0 java -XX:TieredStopAtLevel=1 -jar "$tools/$formatter" --dry-run --set-exit-if-changed
  maven . -Plint -Dspark=3.5.10 -Dscala=2.12 -Dhadoop=3.3.4 --projects "$(IFS=, && echo "$*")" test-compile
}

run_linters() {
  lint_modules client scenario
}
