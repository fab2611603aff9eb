package haulyard;

import static haulyard.common.v1.ErrorReason.ERROR_REASON_DATA_DAMAGED;
import static haulyard.common.v1.ErrorReason.ERROR_REASON_OBJECT_NOT_FOUND;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;

import com.google.protobuf.ByteString;
import haulyard.chunkstore.v1.ReadResponse;
import haulyard.chunkstore.v1.WriteRequest;
import io.grpc.CallOptions;
import io.grpc.Channel;
import io.grpc.ClientCall;
import io.grpc.ClientInterceptor;
import io.grpc.ForwardingClientCall.SimpleForwardingClientCall;
import io.grpc.ForwardingClientCallListener.SimpleForwardingClientCallListener;
import io.grpc.ManagedChannel;
import io.grpc.ManagedChannelBuilder;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import java.io.IOException;
import java.io.InputStream;
import java.time.Duration;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.UnaryOperator;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

/** Faults that no proxy can time, put into the messages of calls to a real server. */
@Timeout(120)
class InjectedFaultTest implements ClientInterceptor {
  private final ManagedChannel channel =
      ManagedChannelBuilder.forTarget(System.getenv("YARD_PLAIN"))
          .usePlaintext()
          .intercept(this)
          .build();
  private final ChunkStore chunks =
      new ChunkStore(new Connection(channel, Duration.ofMinutes(1)), "java", "faults");
  private final AtomicBoolean armed = new AtomicBoolean(true);

  /** Sees each message in either direction, and gives the one to pass on, or null for none. */
  private volatile UnaryOperator<Object> fault = message -> message;

  @AfterEach
  void disconnect() {
    channel.shutdownNow();
  }

  @Test
  void errorThatTheCallerCatchesStillDoomsTheUpload() throws IOException {
    fault =
        message -> {
          if (message instanceof WriteRequest && armed.getAndSet(false)) {
            throw new OutOfMemoryError();
          }
          return message;
        };
    ChunkOutputStream out = chunks.create("doomed");
    out.write(new byte[Backlog.PIECE]);
    Error error = assertThrows(OutOfMemoryError.class, () -> out.write(1));
    assertSame(error, assertThrows(IOException.class, () -> out.write(1)).getCause());
    assertSame(error, assertThrows(IOException.class, out::commit).getCause());
    assertEquals(
        ERROR_REASON_OBJECT_NOT_FOUND,
        assertThrows(HaulyardException.class, () -> chunks.stat("doomed")).reason());
  }

  @Test
  void rangeIsCheckedEvenIfOnlyItsChecksumWasLost() throws IOException {
    try (ChunkOutputStream out = chunks.create("range")) {
      out.write(new byte[] {1, 2, 3});
      out.commit();
    }
    fault =
        message -> {
          if (!(message instanceof ReadResponse)) {
            return message;
          }
          ReadResponse reply = (ReadResponse) message;
          if (reply.hasData()) {
            return reply.toBuilder().setData(ByteString.copyFrom(new byte[2])).build();
          }
          return reply.hasEnd() && armed.getAndSet(false) ? null : reply;
        };
    try (InputStream in = chunks.open("range", 1, 2)) {
      IOException thrown = assertThrows(IOException.class, in::readAllBytes);
      assertEquals(ERROR_REASON_DATA_DAMAGED, HaulyardException.from(thrown).reason());
    }
  }

  @Override
  public <Q, R> ClientCall<Q, R> interceptCall(
      MethodDescriptor<Q, R> method, CallOptions options, Channel next) {
    return new SimpleForwardingClientCall<>(next.newCall(method, options)) {
      @Override
      public void sendMessage(Q request) {
        super.sendMessage(faulty(request));
      }

      @Override
      public void start(Listener<R> listener, Metadata headers) {
        super.start(
            new SimpleForwardingClientCallListener<>(listener) {
              @Override
              public void onMessage(R reply) {
                R passed = faulty(reply);
                if (passed != null) {
                  super.onMessage(passed);
                }
              }
            },
            headers);
      }
    };
  }

  @SuppressWarnings("unchecked") // A fault gives a message of the type that it was given.
  private <T> T faulty(T message) {
    return (T) fault.apply(message);
  }
}
