# shellcheck shell=bash disable=SC2154
# The function alone, on one thread, with the built-in table.

run_benchmarks() {
  local workload workloads=(uniform skewed ranges ipv6)
  install_java
  for workload in "${workloads[@]}"; do
    record "$workload" "$YARD_PLAIN" "$workload" 1000000
  done
  engine spark-3.5 --quiet test-compile dependency:build-classpath -Dmdep.outputFile=target/classpath
  java -Xmx256m "${fixtures[@]}" \
    -cp "$java_project/engines/target/test-classes:$(cat "$java_project/engines/target/classpath")" \
    engines.Bench "${workloads[@]}"
}
