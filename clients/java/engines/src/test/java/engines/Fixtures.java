package engines;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.util.Arrays;
import java.util.Objects;
import java.util.stream.Stream;

/**
 * What tests/clients/hive.sh has prepared: for each table, a snapshot and the service's answers.
 */
final class Fixtures {
  static final String CLASS = "haulyard.hive.GetIpLocation";

  /** In the order of the columns of {@link #answers}, after the address. */
  static final String[] SELECTORS = {"COUNTRY", "REGION", "CITY", "IDC"};

  private Fixtures() {}

  static Path jar() {
    return property("jar");
  }

  static Path tables() {
    return property("tables");
  }

  static Path snapshot(String table) {
    return tables().resolve(table).resolve("ip.snapshot");
  }

  /** A directory that holds a text table in Hive's default format. */
  static Path answersDirectory(String table) {
    return tables().resolve(table).resolve("answers");
  }

  /** Rows of an address and what the function must give for each selector. */
  @SuppressWarnings("StreamResourceLeak") // The caller closes it.
  static Stream<String[]> answers(String table) throws IOException {
    return Files.lines(answersDirectory(table).resolve("rows"), UTF_8).map(Fixtures::cells);
  }

  private static String[] cells(String line) {
    return Arrays.stream(line.split("\1", -1))
        .map(cell -> cell.equals("\\N") ? null : cell)
        .toArray(String[]::new);
  }

  private static Path property(String name) {
    return Paths.get(Objects.requireNonNull(System.getProperty(name), "use tests/clients/run"));
  }
}
