package haulyard;

import java.net.URI;
import java.nio.file.Path;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** An address as {@code --server} takes it, as a gRPC target. */
final class ServerAddress {
  private static final Pattern TCP =
      Pattern.compile("(?:(https?)://)?([\\w.-]+|\\[[\\p{XDigit}:.]+\\])(?::(\\d{1,5}))?/?");

  final String target;
  final boolean tls;

  private ServerAddress(String target, boolean tls) {
    this.target = target;
    this.tls = tls;
  }

  static ServerAddress parse(String text) {
    if (text.startsWith("unix:")) {
      URI path = Path.of(text.replaceFirst("unix:(//)?", "")).toUri();
      return new ServerAddress("unix://" + path.getRawPath(), false);
    }
    Matcher parts = TCP.matcher(text);
    if (parts.matches() && (parts.group(1) != null || parts.group(3) != null)) {
      boolean tls = "https".equals(parts.group(1));
      int port = parts.group(3) != null ? Integer.parseInt(parts.group(3)) : tls ? 443 : 80;
      if (port <= 65_535) {
        String host = parts.group(2).replace("[", "%5B").replace("]", "%5D");
        return new ServerAddress("dns:///" + host + ":" + port, tls);
      }
    }
    // The text is left out: it may be a URL with a password.
    throw new IllegalArgumentException(
        "the server's address must be HOST:PORT, https://HOST:PORT or unix:PATH");
  }
}
