package scenario;

import static haulyard.common.v1.ErrorReason.ERROR_REASON_JOB_NOT_FOUND;
import static haulyard.common.v1.ErrorReason.ERROR_REASON_NOT_AUTHENTICATED;
import static haulyard.common.v1.ErrorReason.ERROR_REASON_SERVER_UNREACHABLE;
import static haulyard.common.v1.ErrorReason.ERROR_REASON_UNSPECIFIED;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import haulyard.Haulyard;
import haulyard.HaulyardException;
import haulyard.fetch.v1.GetJobRequest;
import java.nio.file.Path;
import java.time.Duration;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Each of these takes well under the minute that the client would spend on trying again. */
@Timeout(30)
class ConnectionTest extends Scenario {
  @ParameterizedTest
  @ValueSource(strings = {"YARD_PLAIN", "YARD_SOCKET"})
  void reachesAServerWithoutCredentials(String variable) {
    try (Haulyard plain = Haulyard.at(env(variable)).connect()) {
      assertEquals("福州市", plain.ipLocate().locate("1.0.1.1").getCity());
    }
  }

  @Test
  void clientCertificateIsShownOnlyIfGiven() {
    try (Haulyard known = mutual();
        Haulyard unknown = secure("YARD_MUTUAL").connect()) {
      assertEquals("1.0.1.1", known.ipLocate().locate("1.0.1.1").getIp());
      assertFails(ERROR_REASON_NOT_AUTHENTICATED, () -> unknown.ipLocate().locate("1.0.1.1"));
    }
  }

  @Test
  void unrelatedExceptionIsNotTakenForAFailedCall() {
    assertEquals(ERROR_REASON_UNSPECIFIED, HaulyardException.from(new Exception()).reason());
  }

  @Test
  void wrongTokenIsRefused() {
    try (Haulyard stranger = secure("YARD_SERVER").token("wrong").connect()) {
      assertFails(ERROR_REASON_NOT_AUTHENTICATED, () -> stranger.ipLocate().locate("1.0.1.1"));
      assertFails(ERROR_REASON_NOT_AUTHENTICATED, () -> stranger.chunks().open("java/any"));
    }
  }

  @Test
  void untrustedCertificateFailsAtOnce() {
    try (Haulyard wary = secure("YARD_SERVER").caFile(null).connect()) {
      assertFalse(
          assertFails(ERROR_REASON_SERVER_UNREACHABLE, () -> wary.chunks().stat("java/any"))
              .isTransient());
    }
  }

  @Test
  void absentServerIsGivenUpAfterThePatience(@TempDir Path empty) {
    String address = "unix:" + empty.resolve("absent");
    try (Haulyard absent = Haulyard.at(address).patience(Duration.ofMillis(200)).connect()) {
      assertTrue(
          assertFails(ERROR_REASON_SERVER_UNREACHABLE, () -> absent.chunks().open("java/any"))
              .isTransient());
    }
  }

  @Test
  void closedClientDoesNotWait() {
    yard.close();
    assertFails(ERROR_REASON_SERVER_UNREACHABLE, () -> yard.chunks().open("java/any"));
  }

  @Test
  void stubErrorsCarryTheirReason() {
    GetJobRequest request = GetJobRequest.newBuilder().setId("java-none").build();
    assertTrue(
        assertFails(ERROR_REASON_JOB_NOT_FOUND, () -> yard.fetch().stub().getJob(request))
            .getMessage()
            .contains("java-none"));
  }

  @Test
  void credentialsThatCannotWorkAreRefusedWithoutBeingShown() {
    assertThrows(IllegalArgumentException.class, () -> secure("YARD_PLAIN").connect());
    Exception refusal =
        assertThrows(IllegalArgumentException.class, () -> secure("YARD_SERVER").token("sec\nret"));
    assertFalse(refusal.getMessage().contains("sec"));
  }
}
