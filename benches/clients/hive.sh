# shellcheck shell=bash disable=SC2154
# The function alone, on one thread, with the built-in table.

time_function() {
  local built=$java_project/engines/target
  java -Xmx256m "${fixtures[@]}" -cp "$built/test-classes:$(cat "$built/classpath")" engines.Bench "$@"
}

run_benchmarks() {
  local workload workloads=(uniform skewed ranges ipv6)
  install_java
  for workload in "${workloads[@]}"; do
    record "$workload" "$YARD_PLAIN" "$workload" 1000000
  done
  engine spark-3.5 --quiet test-compile dependency:build-classpath -Dmdep.outputFile=target/classpath
  # Hive passes Text and Spark String, so no JVM sees both.
  time_function Text "${workloads[@]}"
  time_function String uniform ipv6
}
