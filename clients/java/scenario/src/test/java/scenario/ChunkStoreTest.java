package scenario;

import static haulyard.common.v1.ErrorReason.ERROR_REASON_BAD_REQUEST;
import static haulyard.common.v1.ErrorReason.ERROR_REASON_CHECKSUM_MISMATCH;
import static haulyard.common.v1.ErrorReason.ERROR_REASON_DATA_DAMAGED;
import static haulyard.common.v1.ErrorReason.ERROR_REASON_LIMIT_EXCEEDED;
import static haulyard.common.v1.ErrorReason.ERROR_REASON_OBJECT_NOT_FOUND;
import static haulyard.common.v1.ErrorReason.ERROR_REASON_PRECONDITION_FAILED;
import static haulyard.common.v1.ErrorReason.ERROR_REASON_SUPERSEDED;
import static haulyard.common.v1.ErrorReason.ERROR_REASON_UNFINISHED_STREAM;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import haulyard.ChunkInputStream;
import haulyard.ChunkOutputStream;
import haulyard.ChunkStore;
import haulyard.Haulyard;
import haulyard.chunkstore.v1.WriteOptions;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class ChunkStoreTest extends Scenario {
  private static final int MIB = 1 << 20;
  private static final WriteOptions DEFAULTS = WriteOptions.getDefaultInstance();

  private final ChunkStore chunks = yard.chunks("java", "scenario");
  private final ChunkStore flakyChunks = flaky.chunks("java", "scenario");

  private static byte[] noise(int size) {
    byte[] bytes = new byte[size];
    new Random(size).nextBytes(bytes);
    return bytes;
  }

  private static void put(ChunkOutputStream stream, byte[] data) throws IOException {
    try (stream) {
      stream.write(data);
      assertEquals(data.length, stream.commit().getSize());
    }
  }

  private static byte[] all(InputStream stream) throws IOException {
    try (stream) {
      return stream.readAllBytes();
    }
  }

  @ParameterizedTest
  @ValueSource(ints = {0, 1, MIB / 8, MIB / 8 + 1, MIB, 3 * MIB + 7})
  void objectReadsBack(int size) throws IOException {
    put(chunks.create("size/" + size), noise(size));
    assertArrayEquals(noise(size), all(chunks.open("size/" + size)));
  }

  @Test
  void rangesAndSingleBytesReadBack() throws IOException {
    byte[] data = noise(2 * MIB);
    try (ChunkOutputStream out = chunks.create("ranges")) {
      for (byte value : data) {
        out.write(value);
      }
      out.commit();
    }
    assertArrayEquals(Arrays.copyOfRange(data, 5, MIB + 9), all(chunks.open("ranges", 5, MIB + 4)));
    assertArrayEquals(new byte[0], all(chunks.open("ranges", 5, 0)));
    assertArrayEquals(new byte[0], all(chunks.open("ranges", data.length, 9)));
    assertFails(ERROR_REASON_LIMIT_EXCEEDED, () -> chunks.open("ranges", data.length + 1, 9));
    try (ChunkInputStream in = chunks.open("ranges", data.length - 1, Long.MAX_VALUE)) {
      assertEquals(List.of(data[data.length - 1] & 255, -1), List.of(in.read(), in.read()));
      assertEquals(data.length, in.object().getSize());
    }
  }

  @Test
  void keyNeedNotBeText() throws IOException {
    byte[] key = {(byte) 0xff, 0};
    put(chunks.create(key, DEFAULTS), noise(MIB));
    assertArrayEquals(noise(MIB), all(chunks.open(key)));
  }

  @ParameterizedTest
  @ValueSource(ints = {10, 5 * MIB})
  void onlyCommitCommits(int size) throws IOException {
    put(chunks.create("kept"), noise(3));

    ChunkOutputStream forgotten = chunks.create("kept");
    forgotten.write(noise(size));
    assertFails(ERROR_REASON_UNFINISHED_STREAM, forgotten::close);
    assertThrows(IOException.class, forgotten::commit);

    IllegalStateException thrown =
        assertThrows(
            IllegalStateException.class,
            () -> {
              try (ChunkOutputStream out = chunks.create("kept")) {
                out.write(noise(size));
                throw new IllegalStateException("the source failed");
              }
            });
    assertEquals(1, thrown.getSuppressed().length);

    try (ChunkOutputStream aborted = chunks.create("kept")) {
      aborted.write(noise(size));
      aborted.abort();
    }

    flakyChunks.create("kept").write(noise(size));
    flaky.close();
    assertArrayEquals(noise(3), all(chunks.open("kept")));
  }

  @Test
  void interruptedUploadCommitsNothing() throws IOException {
    ChunkOutputStream out = chunks.create("interrupted");
    out.write(noise(MIB));
    Thread.currentThread().interrupt();
    assertFails(ERROR_REASON_UNFINISHED_STREAM, () -> out.write(noise(70 * MIB)));
    assertTrue(Thread.interrupted());
    assertFails(ERROR_REASON_UNFINISHED_STREAM, out::commit);
    assertFails(ERROR_REASON_OBJECT_NOT_FOUND, () -> chunks.stat("interrupted"));
  }

  @Test
  void refusalsCarryTheirReason() throws IOException {
    WriteOptions once = WriteOptions.newBuilder().setIfAbsent(true).build();
    put(chunks.create("once", once), noise(1));
    for (int size : new int[] {2, 30 * MIB}) {
      byte[] data = noise(size);
      assertFails(
          ERROR_REASON_PRECONDITION_FAILED, () -> put(flakyChunks.create("once", once), data));
      assertFails(ERROR_REASON_BAD_REQUEST, () -> put(chunks.create(""), data));
    }
    chunks.delete("once");
    assertFails(ERROR_REASON_OBJECT_NOT_FOUND, () -> chunks.open("once"));
  }

  @ParameterizedTest
  @ValueSource(ints = {0, 1_000_003})
  void uploadAndReadOutliveBrokenConnections(int chunkSize) throws IOException {
    byte[] data = noise(80 * MIB);
    put(
        flakyChunks.create("flaky", WriteOptions.newBuilder().setChunkSize(chunkSize).build()),
        data);
    assertArrayEquals(data, all(flakyChunks.open("flaky")));
    assertArrayEquals(
        Arrays.copyOfRange(data, 7, 30 * MIB), all(flakyChunks.open("flaky", 7, 30 * MIB - 7)));
    chunks.delete("flaky");
  }

  @Test
  void uploadAndReadOutliveACrash() throws Exception {
    byte[] data = noise(100 * MIB);
    try (ChunkOutputStream out = chunks.create("crash")) {
      out.write(data, 0, 90 * MIB);
      crashServer();
      out.write(data, 90 * MIB, 10 * MIB);
      out.commit();
    }
    try (ChunkInputStream in = chunks.open("crash")) {
      byte[] read = new byte[data.length];
      in.readNBytes(read, 0, MIB);
      crashServer();
      in.readNBytes(read, MIB, data.length - MIB);
      assertArrayEquals(data, read);
    }
    chunks.delete("crash");
  }

  @Test
  void resumedReadNeverMixesGenerations() throws IOException {
    put(chunks.create("replaced"), noise(30 * MIB));
    try (ChunkInputStream in = flakyChunks.open("replaced")) {
      put(chunks.create("replaced"), noise(31 * MIB));
      assertFails(ERROR_REASON_SUPERSEDED, in::readAllBytes);
      assertFails(ERROR_REASON_SUPERSEDED, in::read);
    }
    chunks.delete("replaced");
  }

  @ParameterizedTest
  @ValueSource(ints = {10, MIB})
  void dataAlteredOnTheWayIsRefused(int repeats) throws IOException {
    byte[] data = "<intact>".repeat(repeats).getBytes(UTF_8);
    try (Haulyard plain = Haulyard.at(env("YARD_PLAIN")).connect();
        Haulyard garbled = Haulyard.at(env("YARD_GARBLED")).connect()) {
      assertFails(
          ERROR_REASON_CHECKSUM_MISMATCH, () -> put(garbled.chunks().create("java/altered"), data));
      put(plain.chunks().create("java/altered"), data);
      for (int offset : new int[] {0, 5}) {
        try (InputStream in = garbled.chunks().open("java/altered", offset, data.length)) {
          assertFails(ERROR_REASON_DATA_DAMAGED, () -> in.readNBytes(data.length - offset));
        }
      }
    }
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void rangeAlteredBeforeABreakIsRefused(boolean mend) throws IOException {
    byte[] data = noise(14 * MIB);
    System.arraycopy("<intact>".repeat(4).getBytes(UTF_8), 0, data, 0, 32);
    Path mended = Path.of(env("YARD_MENDED"));
    try (Haulyard plain = Haulyard.at(env("YARD_PLAIN")).connect();
        Haulyard garbled = Haulyard.at(env("YARD_GARBLED")).connect()) {
      put(plain.chunks().create("java/resumed"), data);
      InputStream in = garbled.chunks().open("java/resumed", 1, data.length);
      assertTrue(new String(in.readNBytes(31), UTF_8).contains("<broken>"));
      if (mend) {
        Files.createFile(mended);
      }
      assertFails(ERROR_REASON_DATA_DAMAGED, in::readAllBytes);
    } finally {
      Files.deleteIfExists(mended);
    }
  }

  @Test
  void listTurnsItsPages() {
    List<String> keys =
        IntStream.range(1000, 2010).mapToObj(n -> "page/" + n).collect(Collectors.toList());
    keys.parallelStream()
        .forEach(key -> assertDoesNotThrow(() -> put(chunks.create(key), new byte[0])));
    assertEquals(
        keys,
        chunks.list("page/").stream().map(found -> found.getKey()).collect(Collectors.toList()));
  }
}
