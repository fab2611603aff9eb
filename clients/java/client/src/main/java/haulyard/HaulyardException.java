package haulyard;

import com.google.protobuf.Any;
import com.google.protobuf.InvalidProtocolBufferException;
import com.google.rpc.ErrorInfo;
import haulyard.common.v1.ErrorReason;
import io.grpc.Status;
import io.grpc.StatusException;
import io.grpc.StatusRuntimeException;
import io.grpc.protobuf.StatusProto;
import java.io.IOException;
import java.util.Arrays;
import java.util.Optional;
import javax.net.ssl.SSLHandshakeException;

/** A failed call or job. Streams throw an {@link IOException} with one as its cause. */
public final class HaulyardException extends RuntimeException {
  private static final long serialVersionUID = 1;

  private final ErrorReason reason;
  private final boolean passing;

  HaulyardException(ErrorReason reason, String message) {
    this(reason, message, reason == ErrorReason.ERROR_REASON_SERVER_UNREACHABLE, null);
  }

  private HaulyardException(ErrorReason reason, String message, boolean passing, Throwable cause) {
    super(message, cause);
    this.reason = reason;
    this.passing = passing || reason == ErrorReason.ERROR_REASON_OVERLOADED;
  }

  /**
   * Finds the reason in what a stream or a generated stub has thrown. For an exception that no call
   * caused, the reason is ERROR_REASON_UNSPECIFIED.
   */
  public static HaulyardException from(Throwable thrown) {
    for (Throwable cause = thrown; cause != null; cause = cause.getCause()) {
      if (cause instanceof HaulyardException) {
        return (HaulyardException) cause;
      }
      if (cause instanceof StatusException || cause instanceof StatusRuntimeException) {
        return fromCall(cause);
      }
    }
    return new HaulyardException(
        ErrorReason.ERROR_REASON_UNSPECIFIED, thrown.toString(), false, thrown);
  }

  private static HaulyardException fromCall(Throwable thrown) {
    Status status = Status.fromThrowable(thrown);
    Optional<ErrorReason> given = givenReason(thrown);
    if (given.isPresent()) {
      boolean passing = status.getCode() == Status.Code.UNAVAILABLE;
      return new HaulyardException(given.get(), status.getDescription(), passing, thrown);
    }
    ErrorReason reason = transportReason(status);
    String message = status.getCode() + ": " + status.getDescription();
    if (status.getCause() != null) {
      message += ": " + status.getCause().getMessage();
    }
    boolean unreachable = reason == ErrorReason.ERROR_REASON_SERVER_UNREACHABLE;
    if (unreachable) {
      message = "the connection to the Haulyard server failed: " + message;
    }
    // Waiting will not mend a certificate, or bring back a call that its caller stopped.
    boolean lasting = isUntrusted(status.getCause()) || Thread.currentThread().isInterrupted();
    return new HaulyardException(reason, message, unreachable && !lasting, thrown);
  }

  public ErrorReason reason() {
    return reason;
  }

  /** Whether the same call may well succeed a moment later. */
  public boolean isTransient() {
    return passing;
  }

  static HaulyardException interrupted(InterruptedException cause) {
    Thread.currentThread().interrupt();
    return new HaulyardException(
        ErrorReason.ERROR_REASON_UNFINISHED_STREAM, "the thread was interrupted", false, cause);
  }

  static HaulyardException cutShort() {
    return new HaulyardException(
        ErrorReason.ERROR_REASON_SERVER_UNREACHABLE,
        "the server's reply ended before its last message");
  }

  static IOException asIoException(Throwable failure) {
    return new IOException(failure.getMessage(), failure);
  }

  private static Optional<ErrorReason> givenReason(Throwable thrown) {
    com.google.rpc.Status details = StatusProto.fromThrowable(thrown);
    if (details == null) {
      return Optional.empty();
    }
    for (Any detail : details.getDetailsList()) {
      try {
        ErrorInfo info = detail.unpack(ErrorInfo.class);
        if (info.getDomain().equals("haulyard")) {
          return Optional.of(
              Arrays.stream(ErrorReason.values())
                  .filter(known -> known.name().equals(info.getReason()))
                  .findAny()
                  .orElse(ErrorReason.UNRECOGNIZED));
        }
      } catch (InvalidProtocolBufferException otherKind) {
        // A proxy may add details of its own.
      }
    }
    return Optional.empty();
  }

  /** For a status that comes from a proxy, or from gRPC itself. */
  private static ErrorReason transportReason(Status status) {
    switch (status.getCode()) {
      case INVALID_ARGUMENT:
        return ErrorReason.ERROR_REASON_BAD_REQUEST;
      case OUT_OF_RANGE:
        return ErrorReason.ERROR_REASON_LIMIT_EXCEEDED;
      case RESOURCE_EXHAUSTED:
        return ErrorReason.ERROR_REASON_OVERLOADED;
      case DEADLINE_EXCEEDED:
        return ErrorReason.ERROR_REASON_DEADLINE_EXCEEDED;
      case UNAUTHENTICATED:
      case PERMISSION_DENIED:
        return ErrorReason.ERROR_REASON_NOT_AUTHENTICATED;
      case UNIMPLEMENTED:
      case NOT_FOUND:
        return ErrorReason.ERROR_REASON_NOT_SUPPORTED;
      default:
        // A broken connection shows as any of UNAVAILABLE, UNKNOWN, CANCELLED and INTERNAL.
        return ErrorReason.ERROR_REASON_SERVER_UNREACHABLE;
    }
  }

  private static boolean isUntrusted(Throwable cause) {
    return cause != null
        && (cause instanceof SSLHandshakeException || isUntrusted(cause.getCause()));
  }
}
