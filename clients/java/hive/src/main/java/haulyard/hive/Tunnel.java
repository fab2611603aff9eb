package haulyard.hive;

import java.nio.ByteBuffer;

/** An IPv6 prefix whose next 32 bits are an IPv4 address, as in 6to4. */
final class Tunnel {
  static final int BYTES = 17;

  private final int shift;
  private final Address prefix;

  Tunnel(ByteBuffer head) {
    long high = Long.reverseBytes(head.getLong());
    long low = Long.reverseBytes(head.getLong());
    shift = 96 - (head.get() & 0xff);
    Snapshot.require(shift >= 0);
    prefix = shifted(new Address(high, low));
  }

  /** The IPv4 address inside, or {@link Address#INVALID} if the prefix is another. */
  long unwrap(Address address) {
    Address inner = shifted(address);
    boolean matches = inner.high == prefix.high && inner.low >>> 32 == prefix.low >>> 32;
    return matches ? inner.low & 0xffffffffL : Address.INVALID;
  }

  /** Brings the IPv4 address down to the last 32 bits. */
  private Address shifted(Address address) {
    if (shift == 0) {
      return address;
    }
    return shift < 64
        ? new Address(address.high >>> shift, address.high << (64 - shift) | address.low >>> shift)
        : new Address(0, address.high >>> (shift - 64));
  }
}
