import type { Http2Session, SecureClientSessionOptions } from "node:http2";
import { isIP } from "node:net";
import { constants } from "node:os";
import { type ConnectionOptions, connect, type TLSSocket } from "node:tls";
import { Http2SessionManager } from "@connectrpc/connect-node";

const STREAM_WINDOW = 4 << 20;
const CONNECTION_WINDOW = 64 << 20;
const RESET_CHECK_MS = 250;

/** HTTP/2 sessions that suit bulk data. */
export class Sessions extends Http2SessionManager {
  #widened?: Http2Session;

  constructor(url: string, options: SecureClientSessionOptions) {
    // Node refuses new calls once the others have more than maxSessionMemory MB in flight.
    const tuning = { maxSessionMemory: 1024, settings: { initialWindowSize: STREAM_WINDOW } };
    super(url, { pingIntervalMs: 30_000 }, { ...options, ...tuning });
  }

  override async request(...request: Parameters<Http2SessionManager["request"]>) {
    const stream = await super.request(...request);
    const { session } = stream;
    // Node's own connection window is 64 KiB, and can only be changed on a live session.
    if (session !== this.#widened) {
      this.#widened = session;
      session?.setLocalWindowSize(CONNECTION_WINDOW);
    }
    // A socket that has lost its error, as below, would let the process exit in mid-call.
    const keepRunning = setInterval(() => {}, 60_000);
    stream.once("close", () => clearInterval(keepRunning));
    return stream;
  }
}

/**
 * If a TLS write is the first to meet a reset, Node loses the error and stops reading, so that calls hang.
 * Only the socket's handle can tell. Should Node ever hide that, a ping still fails, though later.
 */
export function connectTls(url: URL, options: ConnectionOptions): TLSSocket {
  const host = url.hostname.replace(/^\[|\]$/g, "");
  const servername = isIP(host) ? undefined : host;
  const socket = connect({
    ...options,
    host,
    port: Number(url.port || 443),
    servername,
    ALPNProtocols: ["h2"],
  });
  socket.once("secureConnect", () => {
    const check = setInterval(() => {
      const handle = (socket as { _handle?: { getpeername?(into: object): number } })._handle;
      if (handle?.getpeername?.({}) === -constants.errno.ENOTCONN) {
        socket.destroy(new Error("the connection was reset"));
      }
    }, RESET_CHECK_MS).unref();
    socket.once("close", () => clearInterval(check));
  });
  return socket;
}
