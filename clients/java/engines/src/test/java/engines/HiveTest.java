package engines;

import static java.util.Arrays.asList;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.lang.reflect.Method;
import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.List;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.ql.processors.CommandProcessor;
import org.apache.hadoop.hive.ql.processors.CommandProcessorFactory;
import org.apache.hadoop.hive.ql.session.SessionState;
import org.junit.jupiter.api.Test;

/** Hive's own driver, with a metastore in memory and MapReduce in local mode. */
class HiveTest extends SqlSuite {
  static final String METASTORE = "jdbc:derby:memory:metastore;create=true";

  private HiveConf settings;
  private Path scratch;

  @Override
  void startEngine(Path scratch) throws Exception {
    this.scratch = scratch;
    // As system properties, they also reach the settings that Hive makes for itself.
    System.setProperty("javax.jdo.option.ConnectionURL", METASTORE);
    System.setProperty("datanucleus.schema.autoCreateAll", "true");
    System.setProperty("hive.metastore.schema.verification", "false");
    System.setProperty("hive.metastore.warehouse.dir", scratch.resolve("warehouse").toString());
    settings = new HiveConf();
    settings.set("hadoop.tmp.dir", scratch.resolve("hadoop").toString());
    settings.set("mapreduce.jobtracker.staging.root.dir", scratch.resolve("staging").toString());
    settings.set("hive.exec.scratchdir", scratch.resolve("hive").toString());
    settings.set("hive.execution.engine", "mr");
    settings.set("hive.exec.counters.pull.interval", "50");
    settings.set("hive.exec.submitviachild", "false");
    settings.set("hive.query.results.cache.enabled", "false");
    SessionState session = SessionState.start(settings);
    session.initTxnMgr(settings);
  }

  /** Reflection bridges the versions: Hive 4 throws where the others return a code. */
  @Override
  List<String> sql(String statement) throws Exception {
    String[] words = statement.split(" ", 2);
    boolean isQuery = !asList("ADD", "SET", "DELETE").contains(words[0]);
    CommandProcessor processor = CommandProcessorFactory.get(statement.split(" ", -1), settings);
    Object response = processor.run(isQuery ? statement : words[1]);
    for (Method method : response.getClass().getMethods()) {
      if (method.getName().equals("getResponseCode") && !method.invoke(response).equals(0)) {
        throw new SQLException(response.toString());
      }
    }
    List<String> rows = new ArrayList<>();
    if (isQuery) {
      processor.getClass().getMethod("getResults", List.class).invoke(processor, rows);
      processor.getClass().getMethod("close").invoke(processor);
    }
    return rows;
  }

  @Test
  void twoAddedFilesOfOneNameAreRefused() throws Exception {
    Path other = Files.copy(Fixtures.snapshot("small"), scratch.resolve("ip.snapshot"));
    String query = "SELECT get_ip_location_new('1.0.1.1', 'CITY')";
    sql("ADD FILE " + other);
    try {
      assertFails("several added files have that name", query);
    } finally {
      sql("DELETE FILE " + other);
    }
    assertEquals(asList("福州市"), sql(query));
  }

  @Test
  void vectorizedQueryAgreesWithTheService() throws Exception {
    sql("SET hive.vectorized.execution.enabled=true");
    sql("CREATE EXTERNAL TABLE columnar (visitip STRING, city STRING) STORED AS ORC");
    sql("INSERT INTO columnar SELECT visitip, city FROM small");
    sql("SET haulyard.ip.snapshot=" + Fixtures.snapshot("small"));
    String query =
        "SELECT count(*) FROM columnar"
            + " WHERE coalesce(get_ip_location_new(visitip, 'CITY'), '') = coalesce(city, '')";
    assertEquals(sql("SELECT count(visitip) FROM small"), sql(query));
  }
}
