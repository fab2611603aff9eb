package haulyard.hive;

import java.util.Arrays;

/**
 * Finds an IPv6 address's id in a trie. A node has about as many slots as its prefix has segments,
 * so crowded prefixes are crossed in few steps, and sparse ones take little memory.
 */
final class Ipv6Index {
  /** A prefix with no more segments than this is scanned, not divided. */
  private static final int MOST_SCANNED = 8;

  /** A node has 2^4 slots or more, which leaves the low bits of its place free for its width. */
  private static final int LEAST_BITS = 4;

  private static final int MOST_BITS = 16;
  private static final int WIDTH_MASK = (1 << LEAST_BITS) - 1;

  private final Segments segments;
  private final int root;

  /**
   * Each is a node: its place here, plus its bits less one. Or it is a leaf's complement: twice an
   * id, or twice the index of the first segment to scan, plus one.
   */
  private int[] slots = new int[0];

  private int used;

  Ipv6Index(Segments segments) {
    this.segments = segments;
    root = build(0, segments.ids.length, 0);
    slots = Arrays.copyOf(slots, used);
  }

  int find(Address address) {
    int slot = root;
    for (int depth = 0; slot >= 0; ) {
      int bits = (slot & WIDTH_MASK) + 1;
      slot = slots[(slot & ~WIDTH_MASK) + bitsAt(address.high, address.low, depth, bits)];
      depth += bits;
    }
    int index = ~slot >> 1;
    if ((~slot & 1) == 0) {
      return index;
    }
    while (index + 1 < segments.ids.length && !startsAfter(index + 1, address)) {
      index++;
    }
    return segments.ids[index];
  }

  /** For a prefix of {@code depth} bits, whose first address is in the segment {@code first}. */
  private int build(int first, int end, int depth) {
    if (end - first <= MOST_SCANNED) {
      return ~(end - first == 1 ? 2 * segments.ids[first] : 2 * first + 1);
    }
    int log = 31 - Integer.numberOfLeadingZeros(end - first);
    int bits = Math.max(LEAST_BITS, Math.min(MOST_BITS, log));
    int place = used;
    used += 1 << bits;
    if (used > slots.length) {
      slots = Arrays.copyOf(slots, 2 * used);
    }
    int next = first + 1;
    for (int slot = 0; slot < 1 << bits; slot++) {
      int from = next - 1;
      for (; next < end; next++) {
        if (bitsAt(segments.high[next], segments.low[next], depth, bits) != slot) {
          break;
        }
        from = significantBits(next) <= depth + bits ? next : from;
      }
      int child = build(from, next, depth + bits); // This may replace the array.
      slots[place + slot] = child;
    }
    return place + bits - 1;
  }

  private static int bitsAt(long high, long low, int depth, int bits) {
    long rest = depth < 64 ? high << depth | low >>> 1 >>> (63 - depth) : low << (depth - 64);
    return (int) (rest >>> (64 - bits));
  }

  /** The length of the shortest prefix that begins where a segment does. */
  private int significantBits(int index) {
    return segments.low[index] == 0
        ? 64 - Long.numberOfTrailingZeros(segments.high[index])
        : 128 - Long.numberOfTrailingZeros(segments.low[index]);
  }

  private boolean startsAfter(int index, Address address) {
    return segments.high[index] == address.high
        ? Long.compareUnsigned(segments.low[index], address.low) > 0
        : Long.compareUnsigned(segments.high[index], address.high) > 0;
  }
}
