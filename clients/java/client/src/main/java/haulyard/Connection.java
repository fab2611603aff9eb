package haulyard;

import io.grpc.Context;
import io.grpc.ManagedChannel;
import io.grpc.StatusRuntimeException;
import java.time.Duration;
import java.util.concurrent.ThreadLocalRandom;
import java.util.function.Supplier;

/** The channel that the services share, and when to call on it again. */
final class Connection {
  final ManagedChannel channel;
  private final Duration patience;

  Connection(ManagedChannel channel, Duration patience) {
    this.channel = channel;
    this.patience = patience;
  }

  /** Makes a call that is not safe to repeat. */
  static <T> T once(Supplier<T> call) {
    try {
      return call.get();
    } catch (StatusRuntimeException failure) {
      throw HaulyardException.from(failure);
    }
  }

  /** Makes a call, and again while it fails for a passing reason. */
  <T> T patiently(Supplier<T> call) {
    Retry retry = new Retry();
    while (true) {
      try {
        return once(call);
      } catch (HaulyardException failure) {
        retry.after(failure);
      }
    }
  }

  Retry retry() {
    return new Retry();
  }

  /** One spell of failures. */
  final class Retry {
    private long since;
    private long pauseMillis;

    /** Waits for the next try, or throws the failure if there is to be none. */
    void after(HaulyardException failure) {
      if (pauseMillis == 0) {
        since = System.nanoTime();
      }
      boolean expired = Duration.ofNanos(System.nanoTime() - since).compareTo(patience) >= 0;
      boolean unwanted = channel.isShutdown() || Context.current().isCancelled();
      if (!failure.isTransient() || expired || unwanted) {
        throw failure;
      }
      pauseMillis = Math.min(1000, 2 * pauseMillis + 20);
      try {
        Thread.sleep(ThreadLocalRandom.current().nextLong(pauseMillis / 2, pauseMillis));
      } catch (InterruptedException cause) {
        throw HaulyardException.interrupted(cause);
      }
      // The channel's own pauses grow to two minutes, and it fails every call meanwhile.
      channel.resetConnectBackoff();
    }

    /** Starts afresh, after progress. */
    void reset() {
      pauseMillis = 0;
    }
  }
}
