package haulyard.hive;

import java.util.List;
import java.util.Map;
import org.apache.hadoop.io.Text;

/** A loaded snapshot. It never changes, so every task in the JVM shares it, and its names. */
final class Table {
  static final int NOT_FOUND = 0;
  static final int INVALID = 1;
  static final int FIRST_ID = 2;

  private final Map<Selector, Text[]> names;
  private final List<Tunnel> tunnels;
  private final Ipv4Index ipv4;
  private final Ipv6Index ipv6;

  Table(Map<Selector, Text[]> names, List<Tunnel> tunnels, Ipv4Index ipv4, Ipv6Index ipv6) {
    this.names = names;
    this.tunnels = tunnels;
    this.ipv4 = ipv4;
    this.ipv6 = ipv6;
  }

  /** One name of each location, by id. It is null for the ids that are no location. */
  Text[] names(Selector selector) {
    return names.get(selector);
  }

  int locate(byte[] text, int length) {
    long dotted = Address.dotted(text, 0, length);
    return dotted == Address.INVALID ? locate(Address.parse(text, length)) : ipv4.find(dotted);
  }

  private int locate(Address address) {
    if (address == null) {
      return INVALID;
    }
    if (address.isIpv4()) {
      return ipv4.find(address.low & 0xffffffffL);
    }
    int id = ipv6.find(address);
    if (id == NOT_FOUND) {
      for (Tunnel tunnel : tunnels) {
        long inner = tunnel.unwrap(address);
        if (inner != Address.INVALID) {
          return ipv4.find(inner);
        }
      }
    }
    return id;
  }
}
