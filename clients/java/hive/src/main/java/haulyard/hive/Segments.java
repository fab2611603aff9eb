package haulyard.hive;

import java.nio.ByteBuffer;
import java.util.Arrays;

/**
 * All addresses of one family, cut where the answer changes. Each start is left-aligned in {@code
 * high} and {@code low}, and they ascend from zero.
 */
final class Segments {
  final long[] high;
  final long[] low;
  final int[] ids;

  /** Decodes a snapshot's section. A malformed one ends in a RuntimeException. */
  Segments(ByteBuffer section, int addressBytes, int idLimit) {
    int count = Snapshot.count(section, Integer.BYTES);
    high = new long[count];
    low = new long[count];
    ids = new int[count];
    byte[] start = new byte[16];
    ByteBuffer halves = ByteBuffer.wrap(start);
    for (int index = 1; index < count; index++) {
      int shape = section.get() & 0xff;
      int kept = shape >> 4;
      int given = shape & 15;
      int rise = section.get() & 0xff;
      int risen = (start[kept] & 0xff) + rise;
      Snapshot.require(kept + given < addressBytes && rise > 0 && risen <= 0xff);
      start[kept] = (byte) risen;
      section.get(start, kept + 1, given);
      Arrays.fill(start, kept + 1 + given, addressBytes, (byte) 0);
      high[index] = halves.getLong(0);
      low[index] = halves.getLong(8);
    }
    Snapshot.require(count > 0 && section.remaining() == count * Integer.BYTES);
    section.asIntBuffer().get(ids);
    for (int id : ids) {
      Snapshot.require(id == Table.NOT_FOUND || (id >= Table.FIRST_ID && id < idLimit));
    }
  }
}
