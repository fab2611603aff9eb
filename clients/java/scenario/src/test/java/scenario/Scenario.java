package scenario;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import haulyard.Haulyard;
import haulyard.HaulyardException;
import haulyard.common.v1.ErrorReason;
import java.nio.file.Path;
import java.util.Objects;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.function.Executable;

/** The servers of tests/clients/servers.sh, reached with a token over TLS. */
@Timeout(120)
abstract class Scenario {
  final Haulyard yard = secure("YARD_SERVER").connect();

  /** The same server, through connections that break after 12 MiB. */
  final Haulyard flaky = secure("YARD_FLAKY").connect();

  @AfterEach
  void disconnect() {
    yard.close();
    flaky.close();
  }

  static String env(String name) {
    return Objects.requireNonNull(System.getenv(name), "use tests/clients/run");
  }

  static Haulyard.Builder secure(String variable) {
    return Haulyard.at(env(variable)).token(env("YARD_TOKEN")).caFile(Path.of(env("YARD_CA_FILE")));
  }

  static Haulyard mutual() {
    return secure("YARD_MUTUAL")
        .token(null)
        .clientCertificate(Path.of(env("YARD_CERT_FILE")), Path.of(env("YARD_KEY_FILE")))
        .connect();
  }

  static void crashServer() throws Exception {
    assertEquals(0, new ProcessBuilder(env("YARD_RESTART")).start().waitFor());
  }

  static HaulyardException assertFails(ErrorReason reason, Executable action) {
    HaulyardException failure = HaulyardException.from(assertThrows(Exception.class, action));
    assertEquals(reason, failure.reason(), failure.getMessage());
    return failure;
  }
}
