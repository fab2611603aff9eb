package scenario;

import static haulyard.iplocate.v1.Status.STATUS_FOUND;
import static haulyard.iplocate.v1.Status.STATUS_INVALID;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;

import haulyard.Haulyard;
import haulyard.IpLocate;
import haulyard.iplocate.v1.BatchLocateRequest;
import haulyard.iplocate.v1.LocateResponse;
import haulyard.iplocate.v1.ReloadRequest;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Collections;
import java.util.Iterator;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

class IpLocateTest extends Scenario {
  @Test
  void bulkAnswersAreThoseOfThePlainCall() {
    List<String> addresses = new Addresses().make("mixed", 30_000);
    List<LocateResponse> bulk =
        yard.ipLocate().locateAll(addresses).stream().collect(Collectors.toList());
    assertEquals(addresses.size(), bulk.size());
    for (int from = 0; from < addresses.size(); from += 10_000) {
      List<String> some = addresses.subList(from, Math.min(from + 10_000, addresses.size()));
      BatchLocateRequest batch = BatchLocateRequest.newBuilder().addAllIps(some).build();
      int index = from;
      for (LocateResponse plain : yard.ipLocate().stub().batchLocate(batch).getResultsList()) {
        assertEquals(plain.toBuilder().clearIp().build(), bulk.get(index++), plain.getIp());
      }
    }
  }

  @Test
  void lineBreaksAndNullsKeepTheAnswersInStep() {
    List<String> addresses = Arrays.asList("1.0.1.1\n1.0.1.2", null, "1.0.1.1\r\n", "");
    assertEquals(
        List.of(STATUS_INVALID, STATUS_INVALID, STATUS_FOUND, STATUS_INVALID),
        yard.ipLocate().locateAll(addresses).stream()
            .map(LocateResponse::getStatus)
            .collect(Collectors.toList()));
    assertEquals(0, yard.ipLocate().locateAll(List.of()).stream().count());
    assertEquals(
        600_000, yard.ipLocate().locateAll(Collections.nCopies(600_000, "")).stream().count());
  }

  @Test
  void sourceThatThrowsEndsTheAnswersForGood() {
    Iterator<String> source =
        Stream.of(" 1.0.1.1", "", " 1.0.8.1").map(line -> line.substring(1)).iterator();
    Iterator<LocateResponse> answers = yard.ipLocate().locateAll(() -> source).iterator();
    Exception thrown = assertThrows(IndexOutOfBoundsException.class, answers::next);
    assertSame(thrown, assertThrows(IndexOutOfBoundsException.class, answers::hasNext));
  }

  @Test
  void keptDictionaryGivesWayToANewTable() throws IOException {
    try (Haulyard client = mutual()) {
      IpLocate service = client.ipLocate();
      assertNotEquals("Java", service.locateAll(List.of("1.0.1.1")).iterator().next().getCity());
      Files.writeString(Path.of(env("YARD_TABLE")), "network,city\n1.0.0.0/8,Java\n");
      service.stub().reload(ReloadRequest.getDefaultInstance());
      assertEquals("Java", service.locateAll(List.of("1.0.1.1")).iterator().next().getCity());
    }
  }

  @Test
  void bulkOutlivesBrokenConnections() {
    List<String> addresses = Collections.nCopies(500_000, "[0000:0000::ffff:1.0.1.1]:00443");
    assertEquals(
        addresses.size(),
        flaky.ipLocate().locateAll(addresses).stream()
            .filter(answer -> answer.getCity().equals("福州市"))
            .count());
  }
}
