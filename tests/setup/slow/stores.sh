# shellcheck shell=bash disable=SC2154
# Cassandra, HBase and HDFS, which tests/stores/jvm/run starts.

command -v javac >/dev/null || apt_install default-jdk-headless
command -v mvn >/dev/null || apt_install maven

for server in cassandra hbase; do
  pom=tests/stores/jvm/$server.pom.xml
  cmp -s "$pom" "$tools/$server/.done" && continue
  echo "Installing from Maven Central into $tools/$server: the jars that $pom lists" >&2
  rm -rf "${tools:?}/$server"
  mvn --batch-mode --quiet --file "$pom" \
    org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies \
    -DincludeScope=runtime -DoutputDirectory="$tools/$server/lib"
  cp "$pom" "$tools/$server/.done"
done
