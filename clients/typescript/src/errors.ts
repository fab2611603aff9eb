import { BinaryReader } from "@bufbuild/protobuf/wire";
import { Code, ConnectError } from "@connectrpc/connect";
import { ErrorReason, ErrorReasonSchema } from "./gen/common/v1/error_pb.js";

/** A failed call or job. */
export class HaulyardError extends Error {
  override name = "HaulyardError";

  constructor(
    readonly code: Code,
    readonly reason: ErrorReason,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }

  /** Whether the same call may well succeed a moment later. */
  get transient(): boolean {
    return this.code === Code.Unavailable || this.reason === ErrorReason.OVERLOADED;
  }
}

export function hasReason(error: unknown, ...reasons: ErrorReason[]): boolean {
  return error instanceof HaulyardError && reasons.includes(error.reason);
}

export function cutShort(): HaulyardError {
  const message = "the server's reply ended before its last message";
  return new HaulyardError(Code.Unavailable, ErrorReason.SERVER_UNREACHABLE, message);
}

export function superseded(message: string): HaulyardError {
  return new HaulyardError(Code.Aborted, ErrorReason.SUPERSEDED, message);
}

export function translate(failure: unknown, signal: AbortSignal | undefined): HaulyardError {
  const cause = ConnectError.from(failure);
  const error = (code: Code, reason: ErrorReason, prefix = "") =>
    new HaulyardError(code, reason, prefix + cause.rawMessage, { cause });

  const reason = reasonIn(cause);
  if (reason !== undefined) {
    return error(cause.code, reason);
  }
  if (cause.code === Code.DeadlineExceeded) {
    return error(cause.code, ErrorReason.DEADLINE_EXCEEDED);
  }
  // Connect gives a broken connection any of five codes, so it is known by what it is not.
  const answered = [...cause.metadata.keys()].length > 0 && cause.code !== Code.Unavailable;
  const ours = cause.code === Code.Unknown || /^(serialize binary|message size)/.test(cause.rawMessage);
  return answered || ours || signal?.aborted
    ? error(cause.code, ErrorReason.UNSPECIFIED)
    : error(Code.Unavailable, ErrorReason.SERVER_UNREACHABLE, "cannot reach the Haulyard server: ");
}

/** Reads a google.rpc.ErrorInfo, whose first two fields are the reason and its domain. */
function reasonIn(error: ConnectError): ErrorReason | undefined {
  for (const detail of error.details) {
    if ("type" in detail && detail.type === "google.rpc.ErrorInfo") {
      const fields = new Map<number, string>();
      for (const reader = new BinaryReader(detail.value); reader.pos < reader.len; ) {
        fields.set(reader.tag()[0], reader.string());
      }
      if (fields.get(2) === "haulyard") {
        const known = ErrorReasonSchema.values.find((value) => value.name === fields.get(1));
        return known?.number ?? ErrorReason.UNSPECIFIED;
      }
    }
  }
  return undefined;
}
