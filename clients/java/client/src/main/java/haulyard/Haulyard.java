package haulyard;

import io.grpc.Channel;
import io.grpc.ChannelCredentials;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.ManagedChannel;
import io.grpc.ManagedChannelBuilder;
import io.grpc.Metadata;
import io.grpc.TlsChannelCredentials;
import io.grpc.stub.MetadataUtils;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.concurrent.TimeUnit;

/**
 * A connection to a Haulyard server, for all four services. It is safe to share between threads. It
 * connects at the first call, and again whenever the connection is lost.
 */
public final class Haulyard implements AutoCloseable {
  private static final int LARGEST_MESSAGE = 16 << 20;

  private final Connection connection;
  private final IpLocate ipLocate;

  private Haulyard(Connection connection) {
    this.connection = connection;
    this.ipLocate = new IpLocate(connection);
  }

  /** Takes {@code HOST:PORT}, {@code https://HOST:PORT} or {@code unix:PATH}. */
  public static Builder at(String address) {
    return new Builder(ServerAddress.parse(address));
  }

  public Fetch fetch() {
    return new Fetch(connection);
  }

  /** The objects of the default table and family. */
  public ChunkStore chunks() {
    return chunks("", "");
  }

  public ChunkStore chunks(String table, String family) {
    return new ChunkStore(connection, table, family);
  }

  public KvSweep kvSweep() {
    return new KvSweep(connection);
  }

  public IpLocate ipLocate() {
    return ipLocate;
  }

  /** The channel, with its credentials, for generated stubs of any kind. */
  public Channel channel() {
    return connection.channel;
  }

  /** Cancels the calls under way. Uploads that were not committed store nothing. */
  @Override
  public void close() {
    connection.channel.shutdownNow();
  }

  /** Credentials and settings, all optional. The files are PEM. */
  public static final class Builder {
    private final ServerAddress address;
    private String token;
    private Path authority;
    private Path certificate;
    private Path key;
    private Duration patience = Duration.ofSeconds(60);

    private Builder(ServerAddress address) {
      this.address = address;
    }

    /** Sends this bearer token with every call. Null or blank sends none. */
    public Builder token(String token) {
      String bare = token == null ? "" : token.strip();
      if (!bare.matches("[ -~]*")) {
        throw new IllegalArgumentException("the token holds a character that no header can carry");
      }
      this.token = bare.isEmpty() ? null : bare;
      return this;
    }

    /** Trusts this certificate authority instead of the JVM's. */
    public Builder caFile(Path authority) {
      this.authority = authority;
      return this;
    }

    /** Shows this certificate chain. The key is unencrypted PKCS #8. */
    public Builder clientCertificate(Path certificate, Path key) {
      this.certificate = certificate;
      this.key = key;
      return this;
    }

    /** How long to keep trying a server that is unavailable or overloaded. Zero tries once. */
    public Builder patience(Duration patience) {
      this.patience = patience;
      return this;
    }

    public Haulyard connect() {
      ManagedChannelBuilder<?> builder =
          Grpc.newChannelBuilder(address.target, credentials())
              .maxInboundMessageSize(LARGEST_MESSAGE)
              .keepAliveTime(30, TimeUnit.SECONDS);
      if (address.target.startsWith("unix:")) {
        builder.overrideAuthority("localhost"); // A socket's path is no valid authority.
      }
      if (token != null) {
        Metadata headers = new Metadata();
        headers.put(
            Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER), "Bearer " + token);
        builder.intercept(MetadataUtils.newAttachHeadersInterceptor(headers));
      }
      ManagedChannel channel = builder.build();
      return new Haulyard(new Connection(channel, patience));
    }

    private ChannelCredentials credentials() {
      if (!address.tls) {
        if (authority != null || certificate != null) {
          throw new IllegalArgumentException(
              "certificates need TLS; write the address as https://HOST:PORT");
        }
        return InsecureChannelCredentials.create();
      }
      TlsChannelCredentials.Builder tls = TlsChannelCredentials.newBuilder();
      try {
        if (authority != null) {
          tls.trustManager(authority.toFile());
        }
        if (certificate != null) {
          tls.keyManager(certificate.toFile(), key.toFile());
        }
      } catch (IOException cause) {
        throw new UncheckedIOException(cause);
      }
      return tls.build();
    }
  }
}
