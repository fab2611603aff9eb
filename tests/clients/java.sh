# shellcheck shell=bash disable=SC2154
# The Java client. Maven works on a copy, so that nothing is built in the checkout.

source tests/clients/toolchains.sh
use_java
java_project=$YARD_SCRATCH/java/clients/java

# maven DIRECTORY ARGUMENT...: short runs are quickest without the optimising compiler.
maven() {
  MAVEN_OPTS="-XX:TieredStopAtLevel=1 -XX:+UseSerialGC ${MAVEN_OPTS:-}" \
    mvn --batch-mode --no-transfer-progress --file "$java_project/$1" "${@:2}" >&2
}

copy_java() {
  mkdir -p "$YARD_SCRATCH/java"
  tar -c --exclude=target proto clients/java | tar -x -C "$YARD_SCRATCH/java"
}

# Builds the jars, and the programs that use the client's. Nothing goes through the local Maven
# repository, where another checkout's jar could take this one's place.
install_java() {
  [ ! -f "$java_project/scenario/target/classpath" ] || return 0
  copy_java
  maven . -Pscenario -DskipTests package dependency:build-classpath -Dmdep.outputFile=target/classpath \
    -DincludeScope=runtime
}

# with_client CLASS ARGUMENT...
with_client() {
  java -cp "$java_project/scenario/target/classes:$(cat "$java_project/scenario/target/classpath")" "$@"
}

run_tests() {
  install_java
  maven . -Pscenario package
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
  maven . -Plint,scenario -Dspark=3.5.10 -Dscala=2.12 -Dhadoop=3.3.4 --projects "$(IFS=, && echo "$*")" test-compile
}

run_linters() {
  lint_modules client scenario
}
