package haulyard.hive;

import static java.nio.ByteOrder.LITTLE_ENDIAN;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;

/**
 * An address as 128 bits, with IPv4 in its mapped form. It accepts exactly the text that the
 * IpLocate service does.
 *
 * <p>Octets and groups are read with masks. They vary in length at random, so a loop over digits
 * would spend most of its time on mispredicted branches.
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
    return plain != null ? plain : decorated(text, length);
  }

  private static Address decorated(byte[] text, int length) {
    byte[] bare = trim(new String(text, 0, length, UTF_8)).getBytes(UTF_8);
    int end = endOfHost(bare);
    if (end >= 2 && bare[0] == '[' && bare[end - 1] == ']') {
      return colons(bare, 1, end - 1);
    }
    long ipv4 = dotted(bare, 0, end);
    return ipv4 == INVALID ? colons(bare, 0, end) : new Address(0, 0xffffL << 32 | ipv4);
  }

  /** Reads four decimal octets with nothing around them, or returns {@link #INVALID}. */
  static long dotted(byte[] text, int from, int to) {
    // Other text stops here. Three comparisons would branch on the length of the first octet.
    if (to - from < 7
        || (text[from + 1] ^ '.') * (text[from + 2] ^ '.') * (text[from + 3] ^ '.') != 0) {
      return INVALID;
    }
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
    // Groups go straight to their places until the "::", and after it are shifted in from the end.
    long high = 0;
    long low = 0;
    long tailHigh = 0;
    long tailLow = 0;
    int count = 0;
    boolean gap = to - from >= 2 && text[from] == ':' && text[from + 1] == ':';
    for (int at = gap ? from + 2 : from; at < to; ) {
      long rest = word(text, at, to);
      int bits = Integer.numberOfTrailingZeros(notHex((int) rest)) & 56;
      long group = hex((int) rest, bits);
      int after = (int) (rest >>> bits) & 0xffff;
      if (bits == 0 || count == 8) {
        return null;
      }
      if ((byte) after == '.') {
        long ipv4 = dotted(text, at, to);
        if (ipv4 == INVALID) {
          return null;
        }
        tailHigh = tailHigh << 32 | tailLow >>> 32;
        tailLow = tailLow << 32 | ipv4;
        count += 2;
        break;
      }
      if (gap) {
        tailHigh = tailHigh << 16 | tailLow >>> 48;
        tailLow = tailLow << 16 | group;
      } else if (count < 4) {
        high |= group << (48 - 16 * count);
      } else {
        low |= group << (112 - 16 * count);
      }
      count++;
      at += (bits >> 3) + 1;
      if (after == (':' << 8 | ':') && !gap) {
        gap = true;
        at++;
      } else if (at <= to && (at == to || (byte) after != ':')) {
        return null;
      }
    }
    return (gap ? count < 8 : count == 8) ? new Address(high | tailHigh, low | tailLow) : null;
  }

  /** Eight bytes from {@code at}, the first lowest, with zeros for those from {@code to} on. */
  private static long word(byte[] text, int at, int to) {
    if (to < Long.BYTES) {
      long word = 0;
      for (int index = to - 1; index >= at; index--) {
        word = word << 8 | (text[index] & 0xff);
      }
      return word;
    }
    int start = Math.min(at, to - Long.BYTES);
    return ByteBuffer.wrap(text).order(LITTLE_ENDIAN).getLong(start) >>> (8 * (at - start));
  }

  /** Sets the top bit of the first byte that is no hexadecimal digit, and of none before it. */
  private static int notHex(int bytes) {
    int digits = bytes ^ 0x30303030; // 0 to 9
    int letters = (bytes | 0x20202020) ^ 0x60606060; // 1 to 6
    int notDigit = digits + 0x76767676;
    int notLetter = (letters + 0x79797979) | ~(letters + 0x7f7f7f7f);
    return ((notDigit & notLetter) | bytes) & 0x80808080;
  }

  /** The value of the hexadecimal digits in the lowest {@code bits}. */
  private static int hex(int bytes, int bits) {
    int values = (bytes & 0x0f0f0f0f) + 9 * (bytes >> 6 & 0x01010101);
    int digits = Integer.reverseBytes(values) >>> -bits;
    int pairs = (digits | digits >> 4) & 0x00ff00ff;
    return (pairs | pairs >> 8) & 0xffff;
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
}
