package scenario;

import static haulyard.common.v1.ErrorReason.ERROR_REASON_JOB_NOT_FOUND;
import static haulyard.common.v1.ErrorReason.ERROR_REASON_JOB_STATE;
import static haulyard.kvsweep.v1.KeyStatus.KEY_STATUS_FOUND;
import static haulyard.kvsweep.v1.KeyStatus.KEY_STATUS_MISSING;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.google.protobuf.ByteString;
import haulyard.kvsweep.v1.CancelJobRequest;
import haulyard.kvsweep.v1.CreateJobRequest;
import haulyard.kvsweep.v1.Element;
import haulyard.kvsweep.v1.KeyResult;
import haulyard.kvsweep.v1.Options;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

class KvSweepTest extends Scenario {
  private static final String LARGE = "键".repeat(1_500_000);

  private static CreateJobRequest.Builder job(String id) {
    return CreateJobRequest.newBuilder().setUrl(env("YARD_REDIS")).setId(id);
  }

  private static List<String> users(int count) {
    return IntStream.rangeClosed(1, count).mapToObj(n -> "user:" + n).collect(Collectors.toList());
  }

  @Test
  void everyUploadedKeyGetsOneResult() {
    yard.kvSweep().upload(job("java-users").build(), users(60_000));
    Map<String, KeyResult> results =
        yard.kvSweep().results("java-users").stream()
            .collect(Collectors.toMap(KeyResult::getKey, result -> result));
    assertEquals(60_000, results.size());
    assertEquals("name 5000", results.get("user:5000").getValue());
    assertEquals(KEY_STATUS_MISSING, results.get("user:5001").getStatus());
    assertEquals(5000, yard.kvSweep().await("java-users").getProgress().getFound());
    assertTrue(
        yard.kvSweep().jobs().stream().anyMatch(j -> j.getInfo().getId().equals("java-users")));
  }

  @Test
  void largeAndBinaryValuesArriveWholeAndOnceThroughBrokenConnections() {
    ByteString rawKey = ByteString.copyFrom(new byte[] {'r', 'a', 'w', (byte) 0xff});
    List<String> keys = List.of("large", "wide", "large", "wide", "large", "wide");
    yard.kvSweep().start(job("java-large").addAllKeys(keys).addKeysRaw(rawKey).build());
    Map<String, List<KeyResult>> results =
        flaky.kvSweep().results("java-large").stream()
            .collect(Collectors.groupingBy(KeyResult::getKey));

    assertEquals(List.of(3, 3), List.of(results.get("large").size(), results.get("wide").size()));
    for (KeyResult large : results.get("large")) {
      assertEquals(KEY_STATUS_FOUND, large.getStatus());
      assertTrue(LARGE.equals(large.getValue()) && large.getValueRaw().isEmpty());
    }
    for (KeyResult wide : results.get("wide")) {
      Map<String, String> fields =
          wide.getElementsList().stream()
              .collect(Collectors.toMap(Element::getField, Element::getValue));
      assertTrue(Map.of("large", LARGE, "small", "1").equals(fields));
    }
    KeyResult raw = results.get("").get(0);
    assertEquals(rawKey, raw.getKeyRaw());
    assertEquals(ByteString.copyFrom(new byte[] {(byte) 0xfe, 0}), raw.getValueRaw());
  }

  @Test
  void keysThatCannotAllBeReadMakeNoJob() {
    Iterable<String> failing =
        () ->
            users(60_000).stream()
                .map(key -> key.equals("user:50000") ? key.substring(99) : key)
                .iterator();
    assertThrows(
        IndexOutOfBoundsException.class,
        () -> yard.kvSweep().upload(job("java-cut").build(), failing));
    assertFails(ERROR_REASON_JOB_NOT_FOUND, () -> yard.kvSweep().await("java-cut"));
  }

  @Test
  void resultsOfACancelledJobDoNotLookComplete() {
    CreateJobRequest slow = job("java-slow").setOptions(Options.newBuilder().setRate(10)).build();
    yard.kvSweep().upload(slow, users(5000));
    yard.kvSweep().stub().cancelJob(CancelJobRequest.newBuilder().setId("java-slow").build());
    assertFails(ERROR_REASON_JOB_STATE, () -> yard.kvSweep().results("java-slow").forEach(r -> {}));
  }
}
