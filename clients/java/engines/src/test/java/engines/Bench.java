package engines;

import java.lang.management.ManagementFactory;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Iterator;
import java.util.List;
import java.util.Objects;
import java.util.stream.Stream;
import org.apache.hadoop.io.Text;

/** {@code Bench Text|String WORKLOAD...}: times the function, as rows of a Markdown table. */
public final class Bench {
  private static final int PASSES = 20;
  private static final int CITY = 3;

  private Bench() {}

  public static void main(String[] arguments) throws Exception {
    boolean asText = arguments[0].equals("Text");
    String[] workloads = Arrays.copyOfRange(arguments, 1, arguments.length);
    ClassLoader jar = Function.loadJar();
    Function city = new Function(jar, Fixtures.snapshot(workloads[0]), "CITY");
    long before = heapInUse();
    long began = System.nanoTime();
    city.evaluate("1.0.1.1");
    long loadMillis = (System.nanoTime() - began) / 1_000_000;
    long loaded = heapInUse();

    for (String workload : workloads) {
      time(city, workload, asText);
    }

    long grown = heapInUse() - loaded;
    System.out.printf(
        "| Hive function: first row | %d ms, %d MB of heap | | %+.1f MB after all rows above"
            + " | bounded: %s |%n",
        loadMillis, (loaded - before) >> 20, grown / 1e6, grown < 2e6 ? "met" : "missed");
  }

  private static void time(Function city, String workload, boolean asText) throws Exception {
    List<Object> inputs = new ArrayList<>();
    long expected = 0;
    try (Stream<String[]> rows = Fixtures.answers(workload)) {
      for (Iterator<String[]> rest = rows.iterator(); rest.hasNext(); ) {
        String[] row = rest.next();
        Object address = asText ? new Text(new Text(row[0]).copyBytes()) : row[0];
        Text answer = city.evaluate(address);
        if (!Objects.equals(row[CITY], Objects.toString(answer, null))) {
          throw new AssertionError("the service has another answer for " + row[0]);
        }
        inputs.add(address);
        expected += answer.getLength();
      }
    }
    System.gc(); // Packs the addresses together, as they would be in a reader's buffer.
    Object[] addresses = inputs.toArray();
    double[] nanos = new double[PASSES];
    for (int pass = 0; pass < PASSES; pass++) {
      long began = System.nanoTime();
      long lengths = pass(city, addresses);
      nanos[pass] = (System.nanoTime() - began) / (double) addresses.length;
      if (lengths != expected) {
        throw new AssertionError("the answers changed");
      }
    }
    Arrays.sort(nanos);
    double median = nanos[PASSES / 2];
    System.out.printf(
        "| Hive function: %s, %,d addresses as %s | %.0f ns a row | | | 60 ns: %s |%n",
        workload,
        addresses.length,
        asText ? "Text" : "String",
        median,
        median <= 60 ? "met" : "missed");
  }

  private static long pass(Function city, Object[] addresses) throws Exception {
    long lengths = 0;
    for (Object address : addresses) {
      lengths += city.evaluate(address).getLength();
    }
    return lengths;
  }

  private static long heapInUse() {
    System.gc();
    return ManagementFactory.getMemoryMXBean().getHeapMemoryUsage().getUsed();
  }
}
