# shellcheck shell=bash disable=SC2154
# The Hive function, in real engines. HIVE_ENGINES chooses among the names in `engine` below.

source tests/clients/java.sh
tables=$YARD_SCRATCH/hive-tables
fixtures=(-Djar="$java_project/hive/target/haulyard-hive.jar" -Dtables="$tables")

# engine NAME ARGUMENT...: runs Maven on the tests, with that engine on their class path.
engine() {
  local name=$1 flags jvm=(-Xmx2g -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Dfile.encoding=UTF-8) package
  case $name in
  hive-2.3) flags=(-Dhive=2.3.10 -Dhadoop=3.3.4) ;;
  hive-3.1) flags=(-Dhive=3.1.3 -Dhadoop=3.3.4) ;;
  hive-4.1) flags=(-Dhive=4.1.0 -Dhadoop=3.4.1) ;;
  spark-3.5) flags=(-Dspark=3.5.10 -Dscala=2.12 -Dhadoop=3.3.4) ;;
  spark-4.1) flags=(-Dspark=4.1.4 -Dscala=2.13 -Dhadoop=3.4.2) ;;
  *) echo "There is no engine called $name." >&2 && return 2 ;;
  esac
  if [[ $name = hive-[23].* ]]; then
    conda_install java8 openjdk=8
    flags+=(-Djvm="$tools/java8/bin/java")
  else
    for package in java.io java.lang java.lang.invoke java.net java.nio java.util java.util.concurrent.atomic sun.nio.ch sun.util.calendar; do
      jvm+=("--add-opens=java.base/$package=ALL-UNNAMED")
    done
  fi
  rm -rf "$java_project/engines/target"
  SPARK_LOCAL_IP=127.0.0.1 maven engines "${flags[@]}" "${fixtures[@]}" -DargLine="${jvm[*]}" "${@:2}"
}

# record TABLE SERVER WORKLOAD COUNT: keeps a server's snapshot, and its answers for some addresses.
record() {
  mkdir -p "$tables/$1/answers"
  "$YARD_BIN" ip export "$tables/$1/ip.snapshot" --server "$2"
  with_client scenario.Answers "$2" "$3" "$4" "$tables/$1/answers/rows"
}

# record_table TABLE OPTION...: likewise, from a server of its own.
record_table() {
  local address
  address=127.0.0.1:$(free_port)
  start "hive-$1" '"message":"ready"' "$YARD_BIN" serve iplocate --data "$state/hive-$1" --listen "$address" "${@:2}"
  record "$1" "$address" mixed 20000
}

run_tests() {
  local name
  install_java
  record builtin "$YARD_PLAIN" mixed 1000000
  record_table small --ip-table "$PWD/clients/java/engines/IP.csv" --ip-table "$PWD/clients/java/engines/ipv6.csv"
  if [ -n "${HAULYARD_PUBLIC_DATA:-}" ]; then
    record_table maxmind --ip-table "$HAULYARD_PUBLIC_DATA/mmdb/GeoIP2-City-Test.mmdb"
  else
    echo "Left out: the MaxMind table in HAULYARD_PUBLIC_DATA." >&2
  fi
  for name in ${HIVE_ENGINES:-hive-2.3 hive-3.1 hive-4.1 spark-3.5}; do
    echo "== $name" >&2
    engine "$name" test
  done
}

run_linters() {
  lint_modules hive engines
}
