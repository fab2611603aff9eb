package haulyard.hive;

import static java.nio.ByteOrder.LITTLE_ENDIAN;
import static java.nio.charset.StandardCharsets.US_ASCII;

import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.nio.BufferUnderflowException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.EnumMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.zip.GZIPInputStream;
import java.util.zip.ZipException;
import org.apache.hadoop.io.Text;

/** Reads the file that {@code haulyard ip export} writes. docs/iplocate.md specifies it. */
final class Snapshot {
  private static final byte[] MAGIC = "HYIPSNAP".getBytes(US_ASCII);
  private static final int VERSION = 1;
  private static final int LARGEST_SECTION = 1 << 30;
  private static final int MOST_CACHED = 2;

  /** By the hash of their contents, with the one used longest ago first. */
  private static final Map<Long, Table> cache = new LinkedHashMap<>(4, 0.75f, true);

  private Snapshot() {}

  /** Reads no further than the first section if this JVM already holds the same table. */
  static Table read(InputStream file) throws IOException {
    try {
      require(Arrays.equals(take(file, MAGIC.length), MAGIC));
      long version = Integer.toUnsignedLong(takeInt(file));
      if (version > VERSION) {
        throw new IOException(
            "it is a version "
                + version
                + " snapshot, and this jar reads up to version "
                + VERSION
                + "; upgrade the jar");
      }
      byte[] head = takeSection(file);
      long hash = inflate(head, Long.BYTES).getLong();
      // Tasks that start together wait for one of them to decode it.
      synchronized (cache) {
        Table table = cache.get(hash);
        if (table == null) {
          table = decode(inflate(head), file);
          cache.put(hash, table);
          if (cache.size() > MOST_CACHED) {
            cache.remove(cache.keySet().iterator().next());
          }
        }
        return table;
      }
    } catch (EOFException
        | ZipException
        | BufferUnderflowException
        | IndexOutOfBoundsException
        | Malformed cause) {
      throw new IOException(
          "it is damaged, or is not a snapshot; make one with `haulyard ip export`", cause);
    }
  }

  private static Table decode(ByteBuffer head, InputStream rest) throws IOException {
    head.get(new byte[Long.BYTES + 2 * Integer.BYTES]); // The hash, and two counts of rows.
    text(head); // The description.
    List<Tunnel> tunnels = new ArrayList<>();
    for (int left = count(head, Tunnel.BYTES); left > 0; left--) {
      tunnels.add(new Tunnel(head));
    }
    Text[] distinct = new Text[count(head, Integer.BYTES)];
    Arrays.setAll(distinct, index -> text(head));

    Selector[] selectors = Selector.values();
    int idLimit = Table.FIRST_ID + count(head, selectors.length * Integer.BYTES);
    Map<Selector, Text[]> names = new EnumMap<>(Selector.class);
    for (Selector selector : selectors) {
      names.put(selector, new Text[idLimit]);
    }
    for (int id = Table.FIRST_ID; id < idLimit; id++) {
      for (Selector selector : selectors) {
        names.get(selector)[id] = distinct[head.getInt()];
      }
    }

    Ipv4Index ipv4 = new Ipv4Index(new Segments(inflate(takeSection(rest)), 4, idLimit));
    Ipv6Index ipv6 = new Ipv6Index(new Segments(inflate(takeSection(rest)), 16, idLimit));
    require(!head.hasRemaining() && rest.read() < 0);
    return new Table(names, tunnels, ipv4, ipv6);
  }

  /** Reads how many items follow, and checks that they could, before memory is taken for them. */
  static int count(ByteBuffer section, int leastBytesEach) {
    int count = section.getInt();
    require(count >= 0 && count <= section.remaining() / leastBytesEach);
    return count;
  }

  static void require(boolean wellFormed) {
    if (!wellFormed) {
      throw new Malformed();
    }
  }

  private static Text text(ByteBuffer section) {
    byte[] bytes = new byte[count(section, 1)];
    section.get(bytes);
    return new Text(bytes);
  }

  private static ByteBuffer inflate(byte[] section) throws IOException {
    ByteBuffer whole = inflate(section, LARGEST_SECTION);
    if (whole.remaining() == LARGEST_SECTION) {
      throw new IOException("a section of it unpacks to 1 GiB or more, which is the limit");
    }
    return whole;
  }

  private static ByteBuffer inflate(byte[] section, int most) throws IOException {
    try (InputStream gzip = new GZIPInputStream(new ByteArrayInputStream(section), 1 << 14)) {
      return ByteBuffer.wrap(take(gzip, most)).order(LITTLE_ENDIAN);
    }
  }

  private static byte[] takeSection(InputStream file) throws IOException {
    int length = takeInt(file);
    byte[] section = take(file, Math.min(length, LARGEST_SECTION));
    require(section.length == length);
    return section;
  }

  private static int takeInt(InputStream file) throws IOException {
    return ByteBuffer.wrap(take(file, Integer.BYTES)).order(LITTLE_ENDIAN).getInt();
  }

  /** InputStream.readNBytes, which Java 8 lacks. */
  private static byte[] take(InputStream input, int most) throws IOException {
    ByteArrayOutputStream taken = new ByteArrayOutputStream();
    byte[] buffer = new byte[1 << 16];
    while (taken.size() < most) {
      int read = input.read(buffer, 0, Math.min(buffer.length, most - taken.size()));
      if (read < 0) {
        break;
      }
      taken.write(buffer, 0, read);
    }
    return taken.toByteArray();
  }

  private static final class Malformed extends RuntimeException {
    private static final long serialVersionUID = 1;
  }
}
