package engines;

import static java.util.Arrays.asList;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.nio.file.Path;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.Test;

/** Spark SQL with Hive support, in local mode. */
class SparkTest extends SqlSuite {
  private SparkSession spark;

  @Override
  void startEngine(Path scratch) {
    spark =
        SparkSession.builder()
            .master("local[2]")
            .config("spark.driver.host", "127.0.0.1")
            .config("spark.driver.bindAddress", "127.0.0.1")
            .config("spark.ui.enabled", false)
            .config("spark.sql.shuffle.partitions", 2)
            .config("spark.sql.warehouse.dir", scratch.resolve("warehouse").toString())
            .config("spark.hadoop.hive.exec.scratchdir", scratch.resolve("hive").toString())
            .config("spark.hadoop.javax.jdo.option.ConnectionURL", HiveTest.METASTORE)
            .enableHiveSupport()
            .getOrCreate();
  }

  @AfterAll
  void stopEngine() {
    spark.stop();
  }

  @Override
  List<String> sql(String statement) {
    return spark.sql(statement).collectAsList().stream()
        .map(SparkTest::line)
        .collect(Collectors.toList());
  }

  /** Spark evaluates these while it optimises, outside any task. */
  @Test
  void inlineValuesFindTheAddedFile() {
    assertEquals(
        asList("福州市"), sql("SELECT get_ip_location_new(ip, 'CITY') FROM VALUES ('1.0.1.1') t(ip)"));
  }

  private static String line(Row row) {
    return IntStream.range(0, row.size())
        .mapToObj(index -> row.isNullAt(index) ? "NULL" : row.get(index).toString())
        .collect(Collectors.joining("\t"));
  }
}
