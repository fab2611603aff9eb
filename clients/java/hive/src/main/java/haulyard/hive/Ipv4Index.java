package haulyard.hive;

/** Narrows the search for an IPv4 address to the segments that share its leading bits. */
final class Ipv4Index {
  private static final int BITS = 16;

  /** A segment's start above its id, so that the search leaves the answer in the cache. */
  private final long[] entries;

  /** For each value of the leading bits, the segment that holds the first such address. */
  private final int[] firsts = new int[(1 << BITS) + 1];

  Ipv4Index(Segments segments) {
    entries = new long[segments.ids.length];
    for (int index = 0; index < entries.length; index++) {
      entries[index] = segments.high[index] >>> 1 | segments.ids[index];
    }
    int index = 0;
    for (int prefix = 0; prefix < firsts.length; prefix++) {
      while (index + 1 < entries.length
          && entries[index + 1] >>> 31 <= (long) prefix << (32 - BITS)) {
        index++;
      }
      firsts[prefix] = index;
    }
  }

  int find(long address) {
    int prefix = (int) (address >>> (32 - BITS));
    long probe = address << 31 | Integer.MAX_VALUE;
    int first = firsts[prefix];
    for (int left = firsts[prefix + 1] - first + 1; left > 1; left -= left >> 1) {
      int half = left >> 1;
      // A mask, not a branch, which would be mispredicted every other time.
      first += half & ~(int) ((probe - entries[first + half]) >> 63);
    }
    return (int) entries[first] & Integer.MAX_VALUE;
  }
}
