package scenario;

import haulyard.Haulyard;
import haulyard.IpLocate;
import haulyard.iplocate.v1.LocateResponse;
import haulyard.iplocate.v1.Status;
import java.io.IOException;
import java.io.Writer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Iterator;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;

/**
 * {@code Answers SERVER WORKLOAD COUNT FILE}: writes addresses, and what the Hive function must
 * give for each if it is to agree with that server, as a text table in Hive's default format.
 */
public final class Answers {
  private Answers() {}

  public static void main(String[] arguments) throws IOException {
    try (Haulyard yard = Haulyard.at(arguments[0]).connect();
        Writer file = Files.newBufferedWriter(Path.of(arguments[3]))) {
      List<String> addresses =
          arguments[1].equals("ranges")
              ? oneOfEachRange(yard.ipLocate())
              : new Addresses().make(arguments[1], Integer.parseInt(arguments[2]));
      Iterator<String> asked = addresses.iterator();
      for (LocateResponse answer : yard.ipLocate().locateAll(addresses)) {
        file.append(asked.next())
            .append('\1')
            .append(String.join("\1", cells(answer)))
            .append('\n');
      }
    }
  }

  private static List<String> cells(LocateResponse answer) {
    if (answer.getStatus() == Status.STATUS_FOUND) {
      return List.of(answer.getCountry(), answer.getProvince(), answer.getCity(), answer.getIdc());
    }
    return Collections.nCopies(
        4, answer.getStatus() == Status.STATUS_INVALID ? "\\N" : "Other IDC");
  }

  /** An address from each /24 where the answer changes, shuffled: the worst case for caches. */
  private static List<String> oneOfEachRange(IpLocate service) {
    Iterator<String> networks =
        IntStream.range(0, 1 << 24).mapToObj(network -> Addresses.dotted(network << 8)).iterator();
    Random random = new Random(1);
    List<String> addresses = new ArrayList<>();
    LocateResponse last = null;
    int network = 0;
    for (LocateResponse answer : service.locateAll(() -> networks)) {
      if (!answer.equals(last)) {
        addresses.add(Addresses.dotted(network << 8 | random.nextInt(256)));
      }
      last = answer;
      network++;
    }
    Collections.shuffle(addresses, random);
    return addresses;
  }
}
