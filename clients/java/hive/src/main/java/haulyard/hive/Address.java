package haulyard.hive;

import static java.nio.charset.StandardCharsets.UTF_8;

/**
 * An address as 128 bits, with IPv4 in its mapped form. It accepts exactly the text that the
 * IpLocate service does.
 */
final class Address {
  static final long INVALID = -1;
  private static final int DOT = '.' ^ '0';

  final long high;
  final long low;

  Address(long high, long low) {
    this.high = high;
    this.low = low;
  }

  boolean isIpv4() {
    return high == 0 && low >>> 32 == 0xffff;
  }

  /** Reads either family, ignoring surrounding space and a port. Returns null if it is neither. */
  static Address parse(byte[] text, int length) {
    Address plain = colons(text, 0, length);
    if (plain != null) {
      return plain;
    }
    byte[] bare = trim(new String(text, 0, length, UTF_8)).getBytes(UTF_8);
    int end = endOfHost(bare);
    if (end >= 2 && bare[0] == '[' && bare[end - 1] == ']') {
      return colons(bare, 1, end - 1);
    }
    long ipv4 = dotted(bare, 0, end);
    return ipv4 == INVALID ? colons(bare, 0, end) : new Address(0, 0xffffL << 32 | ipv4);
  }

  /**
   * Reads four decimal octets with nothing around them, or returns {@link #INVALID}. It uses masks
   * because octets vary in length at random, so that branches would be mispredicted.
   */
  static long dotted(byte[] text, int from, int to) {
    long address = 0;
    int negativeIfBad = 0;
    int at = from;
    for (int octets = 0; octets < 4; octets++) {
      int first = decimal(text, at, to);
      int second = decimal(text, at + 1, to);
      int third = decimal(text, at + 2, to);
      int hasSecond = (second - 10) >> 31;
      int hasThird = (third - 10) >> 31 & hasSecond;
      int octet = first + ((9 * first + second) & hasSecond);
      octet += (9 * octet + third) & hasThird;
      at += 2 - hasSecond - hasThird;
      negativeIfBad |= (9 - first) | (255 - octet) | -(decimal(text, at - 1, to) ^ DOT);
      address = address << 8 | octet;
    }
    return negativeIfBad >= 0 && at == to + 1 ? address : INVALID;
  }

  /** A digit's value, and more than 9 for any other byte. Past the end there are dots. */
  private static int decimal(byte[] text, int at, int to) {
    return at < to ? (text[at] & 0xff) ^ '0' : DOT;
  }

  /** The text form of RFC 4291, section 2.2. */
  private static Address colons(byte[] text, int from, int to) {
    int[] groups = new int[8];
    int count = 0;
    int gap = -1;
    int at = from;
    if (to - from >= 2 && text[at] == ':' && text[at + 1] == ':') {
      gap = 0;
      at += 2;
    }
    while (at < to) {
      int start = at;
      int group = 0;
      while (at < to && at - start < 4 && hex(text[at]) >= 0) {
        group = group << 4 | hex(text[at++]);
      }
      if (at == start || count == 8) {
        return null;
      }
      if (at < to && text[at] == '.') {
        long ipv4 = dotted(text, start, to);
        if (ipv4 == INVALID || count > 6) {
          return null;
        }
        groups[count++] = (int) (ipv4 >>> 16);
        groups[count++] = (int) (ipv4 & 0xffff);
        break;
      }
      groups[count++] = group;
      if (at == to) {
        break;
      }
      if (text[at++] != ':' || at == to) {
        return null;
      }
      if (text[at] == ':' && gap < 0) {
        gap = count;
        at++;
      }
    }
    return (gap < 0) == (count == 8) ? join(groups, count, gap) : null;
  }

  /** Puts zeros in place of the groups that {@code ::} left out before group {@code gap}. */
  private static Address join(int[] groups, int count, int gap) {
    long high = 0;
    long low = 0;
    for (int index = 0; index < count; index++) {
      int place = index < gap ? index : index + 8 - count;
      long group = (long) groups[index] << (48 - 16 * (place % 4));
      high |= place < 4 ? group : 0;
      low |= place < 4 ? 0 : group;
    }
    return new Address(high, low);
  }

  /** Where a valid port begins, or else the end. A bare IPv6 address cannot have a port. */
  private static int endOfHost(byte[] text) {
    int colon = text.length - 1;
    int port = 0;
    for (int scale = 1; colon > 0 && scale <= 10_000 && isDigit(text[colon]); scale *= 10) {
      port += scale * (text[colon--] - '0');
    }
    boolean hasPort =
        colon > 0
            && colon < text.length - 1
            && text[colon] == ':'
            && port <= 65_535
            && (text[colon - 1] == ']' || dotted(text, 0, colon) != INVALID);
    return hasPort ? colon : text.length;
  }

  private static String trim(String text) {
    int from = 0;
    int to = text.length();
    while (from < to && isSpace(text.charAt(from))) {
      from++;
    }
    while (from < to && isSpace(text.charAt(to - 1))) {
      to--;
    }
    return text.substring(from, to);
  }

  /** Unicode's White_Space. Character's own tests are others, and differ between JDKs. */
  private static boolean isSpace(char c) {
    return (c >= '\t' && c <= '\r')
        || (c >= 0x2000 && c <= 0x200a)
        || " \u0085\u00a0\u1680\u2028\u2029\u202f\u205f\u3000".indexOf(c) >= 0;
  }

  private static boolean isDigit(byte c) {
    return c >= '0' && c <= '9';
  }

  private static int hex(byte c) {
    return c < 0 ? -1 : Character.digit(c, 16);
  }
}
