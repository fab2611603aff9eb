package engines;

import static java.nio.ByteOrder.LITTLE_ENDIAN;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotSame;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.ByteArrayOutputStream;
import java.io.OutputStream;
import java.net.URLClassLoader;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Iterator;
import java.util.Objects;
import java.util.stream.Stream;
import java.util.zip.GZIPOutputStream;
import org.apache.hadoop.hive.ql.metadata.HiveException;
import org.apache.hadoop.io.Text;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/** The function, called through the UDF classes of whichever Hive is on the class path. */
class FunctionTest {
  @TempDir Path scratch;
  private URLClassLoader jar;

  @BeforeEach
  void loadJar() throws Exception {
    jar = Function.loadJar();
  }

  @AfterEach
  void closeJar() throws Exception {
    jar.close();
  }

  static String[] tables() {
    return Fixtures.tables().toFile().list();
  }

  @ParameterizedTest
  @MethodSource("tables")
  void agreesWithTheService(String table) throws Exception {
    Function[] functions = new Function[Fixtures.SELECTORS.length];
    for (int index = 0; index < functions.length; index++) {
      functions[index] = new Function(jar, Fixtures.snapshot(table), Fixtures.SELECTORS[index]);
    }
    int found = 0;
    try (Stream<String[]> rows = Fixtures.answers(table)) {
      for (Iterator<String[]> rest = rows.iterator(); rest.hasNext(); ) {
        String[] row = rest.next();
        for (int index = 0; index < functions.length; index++) {
          Text answer = functions[index].evaluate(index % 2 == 0 ? row[0] : new Text(row[0]));
          assertEquals(row[index + 1], Objects.toString(answer, null), row[0]);
        }
        found += row[1] == null || row[1].equals("Other IDC") ? 0 : 1;
      }
    }
    assertTrue(found > 10, "the addresses must reach the table's rows");
  }

  @Test
  void readsWhatNoTextTableCanHold() throws Exception {
    Function city = new Function(jar, Fixtures.snapshot("small"), "CITY");
    assertNull(city.evaluate(null));
    assertEquals(new Text("福州市"), city.evaluate("1.0.1.1\r\n"));
    assertNull(city.evaluate("1.0.\n1.1"));
    assertNull(
        city.evaluate(new Text(new byte[] {'1', '.', '0', '.', '1', '.', '1', (byte) 0xa0})));

    Text reused = new Text("1.0.1.256");
    reused.set(reused.getBytes(), 0, "1.0.1.25".length());
    assertEquals(new Text("福州市"), city.evaluate(reused));
  }

  @Test
  void tableIsLoadedOnceForEachContentAndAgainWhenItsFileChanges() throws Exception {
    Path file = Files.copy(Fixtures.snapshot("small"), scratch.resolve("copy"));
    Text first = new Function(jar, Fixtures.snapshot("small"), "IDC").evaluate("1.0.1.1");
    assertSame(first, new Function(jar, file, "IDC").evaluate("1.0.1.1"));

    Files.write(file, oneRow(1, 2));
    assertEquals(new Text("x"), new Function(jar, file, "IDC").evaluate("1.0.1.1"));
  }

  @Test
  void oldTablesAreForgotten() throws Exception {
    Text first = evaluate(oneRow(1, 2));
    evaluate(oneRow(2, 2));
    assertSame(first, evaluate(oneRow(1, 2)));
    evaluate(oneRow(3, 2));
    evaluate(oneRow(4, 2));
    assertNotSame(first, evaluate(oneRow(1, 2)));
  }

  @Test
  void cutOrAlteredSnapshotIsRefusedOrAnswersTheSame() throws Exception {
    byte[] whole = Files.readAllBytes(Fixtures.snapshot("small"));
    for (int length = 0; length < whole.length; length++) {
      assertRefused("is damaged, or is not a snapshot", Arrays.copyOf(whole, length));
    }
    assertRefused("is damaged", Arrays.copyOf(whole, whole.length + 1));
    for (int at = 0; at < whole.length; at += 3) {
      byte[] altered = whole.clone();
      altered[at] = (byte) (altered[at] ^ 1 << at % 8);
      try {
        assertEquals(new Text("电信"), evaluate(altered));
        closeJar();
        loadJar();
      } catch (HiveException refused) {
        assertTrue(refused.getMessage().matches(".*(is damaged|upgrade the jar).*"));
      }
    }
  }

  @Test
  void idsOutsideTheDictionaryAreRefused() throws Exception {
    for (int id : new int[] {1, 3, -1}) {
      assertRefused("is damaged", oneRow(1, id));
    }
  }

  @Test
  void newerSnapshotAsksForANewerJar() throws Exception {
    byte[] newer = Files.readAllBytes(Fixtures.snapshot("small"));
    newer[8]++;
    assertRefused("version 2 snapshot, and this jar reads up to version 1", newer);
  }

  private void assertRefused(String why, byte[] snapshot) {
    String message = assertThrows(HiveException.class, () -> evaluate(snapshot)).getMessage();
    assertTrue(message.contains(why) && message.contains(scratch.toString()), message);
  }

  private Text evaluate(byte[] snapshot) throws Exception {
    Path file = Files.write(scratch.resolve("ip.snapshot"), snapshot);
    return new Function(jar, file, "IDC").evaluate("1.0.1.1");
  }

  /** A snapshot with one location, all of whose names are "x", and this id for every address. */
  private static byte[] oneRow(long hash, int id) throws Exception {
    ByteBuffer head = ByteBuffer.allocate(53).order(LITTLE_ENDIAN);
    head.putLong(hash).put(new byte[16]).putInt(1).putInt(1).put((byte) 'x').putInt(1);
    byte[] segments = ByteBuffer.allocate(8).order(LITTLE_ENDIAN).putInt(1).putInt(id).array();

    ByteBuffer file = ByteBuffer.allocate(1000).order(LITTLE_ENDIAN);
    file.put(new Text("HYIPSNAP").copyBytes()).putInt(1);
    for (byte[] section : new byte[][] {head.array(), segments, segments}) {
      ByteArrayOutputStream packed = new ByteArrayOutputStream();
      try (OutputStream gzip = new GZIPOutputStream(packed)) {
        gzip.write(section);
      }
      file.putInt(packed.size()).put(packed.toByteArray());
    }
    return Arrays.copyOf(file.array(), file.position());
  }
}
