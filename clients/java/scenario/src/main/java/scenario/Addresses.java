package scenario;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.StringJoiner;
import java.util.function.Supplier;
import java.util.stream.IntStream;

/** Seeded addresses, and text that is nearly one. None holds a line break or a field separator. */
final class Addresses {
  private static final String EDGES =
      "| |.|...|:|::|:::|[]|[|]|[]:1|:80|null|0.0.0.0|255.255.255.255|1.0.0.255|1.0.0.256|1.0.1.0"
          + "|1.0.3.255|1.0.4.0|001.000.001.010|0001.0.1.1|1.0.1|1.0.1.1.1|1.0.1.1.|+1.0.1.1"
          + "|-1.0.1.1|16777473|0x1.0.1.1|１.0.1.1|1.0.1.1/24|1.0.1.1, 1.0.8.1|1.0.1.1:|1.0.1.1:0"
          + "|1.0.1.1:65535|1.0.1.1:65536|1.0.1.1:00080|1.0.1.1:000080|1.0.1.1:+80|1.0.1.1 :80"
          + "|[1.0.1.1]|[1.0.1.1]:80|::1|[::1]|[::1]:80|::1:80|[::1]80|[ ::1]|fe80::1%eth0"
          + "|::ffff:1.0.1.1|::FFFF:100:101|::ffff:1.0.1.1:80|[::ffff:001.0.1.1]:80|::fffe:1.0.1.1"
          + "|0:0:0:0:0:ffff:1.0.1.1|0:0:0:0:0:0:ffff:1.0.1.1|1:2:3:4:5:6:7::|::2:3:4:5:6:7:8"
          + "|1:2:3:4::5:6:7:8|1:2:3:4:5:6:7:8::|1:2:3:4:5:6:7|1::2::3|240e:03b7::1|240e:003b7::1"
          + "|ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff|ffff:ffff:ffff:ffff:ffff:ffff:ffff:fffe"
          + "|2001:db8::7fff:ffff:ffff:fffe|2001:db8::7fff:ffff:ffff:ffff|2001:db8:0:0:8000::"
          + "|2001:db8::8000:0:0:1|2001:db8::8000:0:0:2"
          // 81.2.69.142, which MaxMind's test data has, and the tunnels that lead to it.
          + "|81.2.69.142|::81.2.69.142|2002:5102:458e::1|2001:0:5102:458e::1|2003:5102:458e::1";

  private static final int[] IPV6_BLOCKS = {0x2001, 0x2002, 0x2408, 0x2409, 0x240e, 0x2600, 0x2a02};

  private final Random random = new Random(9);

  static String dotted(int address) {
    return (address >>> 24)
        + "."
        + (address >> 16 & 255)
        + "."
        + (address >> 8 & 255)
        + "."
        + (address & 255);
  }

  /** The workload "mixed" has every edge case, and then {@code count} more. */
  List<String> make(String workload, int count) {
    Map<String, Supplier<String>> workloads =
        Map.of(
            "mixed", this::any,
            "uniform", () -> dotted(random.nextInt()),
            "skewed", this::skewed,
            "ipv6", this::ipv6);
    List<String> addresses = workload.equals("mixed") ? edges() : new ArrayList<>();
    for (int made = 0; made < count; made++) {
      addresses.add(workloads.get(workload).get());
    }
    return addresses;
  }

  private static List<String> edges() {
    List<String> edges = new ArrayList<>(List.of(EDGES.split("\\|", -1)));
    edges.add(" ".repeat(5000) + "1.0.1.1");
    edges.add("1".repeat(100_000));
    int[] characters =
        IntStream.concat(IntStream.range(0, 256), IntStream.rangeClosed(0x2000, 0x2060))
            .filter(character -> character != 1 && character != '\n' && character != '\r')
            .toArray();
    for (String address : List.of("1.0.1.1", "001.000.001.255", " 1.0.1.1:80 ", "[240e:3b7::1]")) {
      for (int at = 0; at < address.length(); at++) {
        for (int character : characters) {
          edges.add(address.substring(0, at) + (char) character + address.substring(at + 1));
        }
      }
    }
    for (int space : new int[] {0x1c, 0x85, 0xa0, 0x1680, 0x180e, 0x2007, 0x3000, 0xfeff}) {
      edges.add((char) space + "1.0.1.1");
      edges.add("1.0.1.1" + Character.toString(space).repeat(5000));
    }
    return edges;
  }

  private String any() {
    int kind = random.nextInt(10);
    if (kind < 4) {
      return dotted(random.nextInt());
    } else if (kind < 6) {
      // Nearly all ranges begin and end with a /24.
      return dotted((random.nextInt() << 8) - random.nextInt(2));
    }
    return kind < 8 ? ipv6() : mistyped(random.nextBoolean() ? ipv6() : dotted(random.nextInt()));
  }

  /** Visitors: the address of rank n comes about 1/n as often as the first. */
  private String skewed() {
    int rank = (int) Math.pow(1e6, random.nextDouble());
    return dotted(rank * 0x9e3779b1);
  }

  /** In a block that is in use, and often the first or last address of a network. */
  private String ipv6() {
    StringJoiner groups = new StringJoiner(":");
    groups.add(Integer.toHexString(IPV6_BLOCKS[random.nextInt(IPV6_BLOCKS.length)]));
    int given = 1 + random.nextInt(7);
    for (int group = 0; group < given; group++) {
      groups.add(Integer.toHexString(random.nextInt(1 << (4 + 4 * random.nextInt(4)))));
    }
    return groups + (given < 7 && random.nextBoolean() ? "::" : ":ffff".repeat(7 - given));
  }

  private String mistyped(String address) {
    StringBuilder text = new StringBuilder(random.nextInt(4) > 0 ? address : "[" + address + "]");
    if (random.nextBoolean()) {
      text.append(':').append(random.nextInt(80_000));
    }
    String typos = "0019aF.:[] g";
    for (int left = random.nextInt(3); left > 0; left--) {
      int at = random.nextInt(text.length());
      int typo = random.nextInt(typos.length());
      text.replace(at, at + random.nextInt(2), typos.substring(typo, typo + random.nextInt(2)));
    }
    return text.toString();
  }
}
