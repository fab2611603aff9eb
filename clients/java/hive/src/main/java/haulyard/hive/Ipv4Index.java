package haulyard.hive;

import java.util.Arrays;

/**
 * Finds an IPv4 address's id, usually in one read or three and with no search. Each run of /24
 * networks that have one answer is stored once, and a bitmap of where runs begin counts the way to
 * it.
 */
final class Ipv4Index {
  /** For each /16 that has one answer, its id, and otherwise -1. This much stays in the cache. */
  private final int[] blocks = new int[1 << 16];

  /** For each 32 networks: below, a bit for each that begins a run; above, the runs before them. */
  private final long[] words = new long[1 << 19];

  /**
   * An id or, for a network that is cut into parts, the complement of its first segment's index.
   */
  private final int[] runs;

  /** Each segment's first address, and then the number of addresses. */
  private final long[] starts;

  private final int[] ids;

  Ipv4Index(Segments segments) {
    ids = segments.ids;
    starts = new long[ids.length + 1];
    Arrays.setAll(starts, index -> index < ids.length ? segments.high[index] >>> 32 : 1L << 32);

    int[] found = new int[2 * ids.length];
    int count = 0;
    Arrays.fill(blocks, -1);
    for (int index = 0; index < ids.length; index++) {
      long firstWhole = (starts[index] + 255) >> 8;
      long end = starts[index + 1];
      for (long block = (firstWhole + 255) >> 8; block < end >> 16; block++) {
        blocks[(int) block] = ids[index];
      }
      if (firstWhole < end >> 8) {
        beginRun(firstWhole);
        found[count++] = ids[index];
      }
      // The segment holds a network's first address, but not its last.
      if ((end & 255) != 0 && firstWhole <= end >> 8) {
        beginRun(end >> 8);
        found[count++] = ~index;
      }
    }
    runs = Arrays.copyOf(found, count);

    long before = 0;
    for (int word = 0; word < words.length; word++) {
      words[word] |= before << 32;
      before += Integer.bitCount((int) words[word]);
    }
  }

  private void beginRun(long network) {
    words[(int) (network >> 5)] |= 1L << (network & 31);
  }

  int find(long address) {
    int block = blocks[(int) (address >> 16)];
    if (block >= 0) {
      return block;
    }
    int network = (int) (address >> 8);
    long word = words[network >> 5];
    int begun = Integer.bitCount((int) word << (31 - (network & 31)));
    int run = runs[(int) (word >> 32) + begun - 1];
    if (run >= 0) {
      return run;
    }
    int index = ~run;
    while (starts[index + 1] <= address) {
      index++;
    }
    return ids[index];
  }
}
