package engines;

import static java.util.Arrays.asList;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.util.List;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestInstance;

/** The statements that an analyst types, which must mean the same in every engine. */
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
abstract class SqlSuite {
  private static final String SETTING = "SET haulyard.ip.snapshot=";

  abstract void startEngine(Path scratch) throws Exception;

  /** Gives each row as its cells with tabs between them, and NULL as "NULL". */
  abstract List<String> sql(String statement) throws Exception;

  private Path scratch;

  @BeforeAll
  void createFunctionAndTables() throws Exception {
    scratch = Files.createTempDirectory(Paths.get("target").toAbsolutePath(), "engine");
    startEngine(scratch);
    sql("ADD JAR " + Fixtures.jar());
    sql("ADD FILE " + Fixtures.snapshot("builtin"));
    sql("CREATE TEMPORARY FUNCTION get_ip_location_new AS '" + Fixtures.CLASS + "'");
    for (String table : asList("builtin", "small")) {
      sql(
          "CREATE EXTERNAL TABLE "
              + table
              + " (visitip STRING, country STRING, region STRING, city STRING, idc STRING)"
              + " STORED AS TEXTFILE LOCATION '"
              + Fixtures.answersDirectory(table).toUri()
              + "'");
    }
    // Before any SET, so that this is the default.
    assertEquals(asList("福州市"), sql("SELECT get_ip_location_new('1.0.1.1', 'CITY')"));
  }

  @BeforeEach
  void chooseTheAddedFile() throws Exception {
    sql(SETTING + "ip.snapshot");
  }

  @Test
  void agreesWithTheServiceOnAMillionAddresses() throws Exception {
    assertTrue(agreeingRows("builtin") > 1_000_000);
  }

  @Test
  void settingNamesAnotherAddedFile() throws Exception {
    sql("ADD FILE " + Files.copy(Fixtures.snapshot("small"), scratch.resolve("ours.snapshot")));
    sql(SETTING + "ours.snapshot");
    agreeingRows("small");
  }

  @Test
  void permanentFunctionBringsItsOwnSnapshot() throws Exception {
    Path snapshot = Files.copy(Fixtures.snapshot("small"), scratch.resolve("own.snapshot"));
    sql(
        String.format(
            "CREATE FUNCTION lasting AS '%s' USING JAR '%s', FILE '%s'",
            Fixtures.CLASS, Fixtures.jar().toUri(), snapshot.toUri()));
    sql(SETTING + "own.snapshot");
    assertEquals(asList("北京市"), sql("SELECT lasting('128.0.0.1', 'CITY')"));
  }

  @Test
  void settingNamesAFileInHdfs() throws Exception {
    Configuration settings = new Configuration();
    settings.set(MiniDFSCluster.HDFS_MINIDFS_BASEDIR, scratch.resolve("hdfs").toString());
    try (MiniDFSCluster hdfs = new MiniDFSCluster.Builder(settings).build()) {
      hdfs.getFileSystem()
          .copyFromLocalFile(
              new org.apache.hadoop.fs.Path(Fixtures.snapshot("small").toUri()),
              new org.apache.hadoop.fs.Path("/user/hadoop/ip.snapshot"));
      sql(SETTING + hdfs.getURI() + "/user/hadoop/ip.snapshot");
      agreeingRows("small");
    }
  }

  @Test
  void missesNullsAndInvalidAddressesAreToldApart() throws Exception {
    sql(SETTING + "'" + Fixtures.snapshot("small") + "'");
    assertEquals(
        asList("电信\t福建省\t福州市\tOther IDC\tOther IDC\t未知\tNULL\tNULL\tNULL\tNULL\t电信\t电信"),
        sql(
            ("SELECT f('1.0.1.0', 'IDC'), f('1.0.1.0', 'REGION'), f('1.0.1.0', 'city'),"
                    + " f('9.9.9.9', 'IDC'), f('9.9.9.9', 'CITY'), f('9.9.9.9', 'CITY', '未知'),"
                    + " f('9.9.9.9', 'CITY', NULL), f('1.0.0.256', 'IDC', 'x'), f('', 'IDC'),"
                    + " f(NULL, 'IDC'), f(CAST('1.0.1.0' AS VARCHAR(20)), 'IDC'),"
                    + " f(CAST('1.0.1.0' AS CHAR(20)), CAST('IDC' AS CHAR(9)))")
                .replace(" f(", " get_ip_location_new(")));
  }

  @Test
  void selectorAndMissMayBeColumns() throws Exception {
    sql(SETTING + Fixtures.snapshot("small"));
    assertEquals(
        asList("1.0.1.0\t电信", "1.0.3.255\t福州市", "1.0.4.0\t1.0.4.0"),
        sql(
            "SELECT DISTINCT visitip,"
                + " get_ip_location_new(visitip, IF(visitip = '1.0.1.0', 'IDC', 'CITY'), visitip)"
                + " FROM small WHERE visitip IN ('1.0.1.0', '1.0.3.255', '1.0.4.0')"
                + " ORDER BY visitip"));
  }

  @Test
  void badCallIsRejectedWhenPlanned() {
    // No row passes the filter, so only the planner can object.
    String query = "SELECT get_ip_location_new(%s) FROM small WHERE visitip = 'none'";
    assertFails("or 'COUNTRY', not 'TOWN'", String.format(query, "visitip, 'TOWN'"));
    assertFails("or 'COUNTRY', not NULL", String.format(query, "visitip, NULL"));
    assertFails("must be a string, not int", String.format(query, "16777473, 'IDC'"));
    assertFails("takes an address, a selector", String.format(query, "visitip"));
  }

  @Test
  void missingSnapshotIsNamedWithTheRemedy() throws Exception {
    sql(SETTING + "absent.snapshot");
    assertFails(
        "absent.snapshot: there is no such file here; give it to ADD FILE",
        "SELECT get_ip_location_new('1.0.1.1', 'IDC')");
  }

  /** Checks that every row agrees. The sum makes the function run in tasks, not in the session. */
  private long agreeingRows(String table) throws Exception {
    String[] counts =
        sql("SELECT count(*), sum(IF(get_ip_location_new(visitip, 'IDC') <=> idc"
                + " AND get_ip_location_new(visitip, 'REGION') <=> region"
                + " AND get_ip_location_new(visitip, 'CITY') <=> city"
                + " AND get_ip_location_new(visitip, 'COUNTRY') <=> country, 1, 0)) FROM "
                + table)
            .get(0)
            .split("\t", -1);
    assertEquals(counts[0], counts[1]);
    return Long.parseLong(counts[1]);
  }

  void assertFails(String why, String statement) {
    StringWriter trace = new StringWriter();
    assertThrows(Exception.class, () -> sql(statement)).printStackTrace(new PrintWriter(trace));
    assertTrue(trace.toString().contains(why), trace.toString());
  }
}
