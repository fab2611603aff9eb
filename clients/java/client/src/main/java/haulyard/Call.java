package haulyard;

import io.grpc.CallOptions;
import io.grpc.MethodDescriptor;
import io.grpc.StatusException;
import io.grpc.stub.BlockingClientCall;
import io.grpc.stub.ClientCalls;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;

/** One streaming call, which blocks, and fails with a {@link HaulyardException}. */
final class Call<Q, R> implements AutoCloseable {
  /** With the default of 32 KiB, a sender would wait for the network after every message. */
  private static final CallOptions OPTIONS = CallOptions.DEFAULT.withOnReadyThreshold(1 << 20);

  private final BlockingClientCall<Q, R> call;

  /** Opens a call that takes a stream of requests. */
  Call(Connection connection, MethodDescriptor<Q, R> method) {
    this(ClientCalls.blockingBidiStreamingCall(connection.channel, method, OPTIONS));
  }

  private Call(BlockingClientCall<Q, R> call) {
    this.call = call;
  }

  /** Makes a call whose only request is this one. */
  static <Q, R> Call<Q, R> of(Connection connection, MethodDescriptor<Q, R> method, Q request) {
    return new Call<>(
        ClientCalls.blockingV2ServerStreamingCall(connection.channel, method, OPTIONS, request));
  }

  void send(Q request) {
    if (!await(() -> call.write(request))) {
      throw HaulyardException.cutShort();
    }
  }

  void sendLast(Q request) {
    send(request);
    call.halfClose();
  }

  /** Every stream has a last message, so one that merely ends has been cut short. */
  R receive() {
    R reply = await(call::read);
    if (reply == null) {
      throw HaulyardException.cutShort();
    }
    return reply;
  }

  /** Lets time pass while no reply is due, and throws as soon as the call fails. */
  void idle(long millis) {
    await(
        () -> {
          try {
            call.read(millis, TimeUnit.MILLISECONDS);
            throw HaulyardException.cutShort();
          } catch (TimeoutException stillOpen) {
            return null;
          }
        });
  }

  @Override
  public void close() {
    call.cancel("the caller has finished with this call", null);
  }

  private <T> T await(Step<T> step) {
    try {
      return step.take();
    } catch (StatusException failure) {
      throw HaulyardException.from(failure);
    } catch (InterruptedException cause) {
      close();
      throw HaulyardException.interrupted(cause);
    }
  }

  private interface Step<T> {
    T take() throws StatusException, InterruptedException;
  }
}
