package haulyard;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;

import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class ServerAddressTest {
  @ParameterizedTest
  @CsvSource({
    "127.0.0.1:50051, dns:///127.0.0.1:50051, false",
    "http://[::1]:1/, dns:///%5B::1%5D:1, false",
    "https://yard.example, dns:///yard.example:443, true",
    "unix:/run/a b, unix:///run/a%20b, false",
    "unix:///run/a, unix:///run/a, false",
  })
  void isRead(String text, String target, boolean tls) {
    ServerAddress address = ServerAddress.parse(text);
    assertEquals(target, address.target);
    assertEquals(tls, address.tls);
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "",
        "yard.example",
        ":1",
        "a:99999",
        "ftp://a:1",
        "http://a:1/b",
        "http://me:pw@a:1"
      })
  void isRefused(String text) {
    Exception refusal =
        assertThrows(IllegalArgumentException.class, () -> ServerAddress.parse(text));
    assertFalse(refusal.getMessage().contains("pw"));
  }
}
