import { readFileSync } from "node:fs";
import type { SecureClientSessionOptions } from "node:http2";
import { connect } from "node:net";
import { Code, createClient, type Interceptor, type Transport } from "@connectrpc/connect";
import { type UniversalClientFn, validateReadWriteMaxBytes } from "@connectrpc/connect/protocol";
import { createTransport } from "@connectrpc/connect/protocol-grpc";
import { createNodeHttpClient } from "@connectrpc/connect-node";
import { HaulyardError, translate } from "./errors.js";
import { frames } from "./frames.js";
import { ChunkStoreService } from "./gen/chunkstore/v1/chunkstore_pb.js";
import { ErrorReason } from "./gen/common/v1/error_pb.js";
import type { ChunkStore } from "./objects.js";
import { connectTls, Sessions } from "./sessions.js";

/** The files are PEM. */
export interface ClientOptions {
  /** Sent with every call, as a bearer token. */
  token?: string;
  /** An authority to trust instead of the usual ones. */
  caFile?: string;
  /** A client certificate. */
  certFile?: string;
  /** Its private key. */
  keyFile?: string;
  /** How long to go on calling again without progress. The default is a minute. */
  patienceMs?: number;
}

/** A transport whose calls carry the token, and fail with a HaulyardError. */
export class Connection implements Transport {
  #sessions: Sessions;
  #http: UniversalClientFn;
  #over: (http: UniversalClientFn) => Transport;
  #inner: Transport;
  #closed = false;

  constructor(address: string, options: ClientOptions) {
    const { token } = options;
    if (token && !/^[!-~]+$/.test(token)) {
      throw new TypeError("a token is ASCII without spaces or line breaks");
    }
    const authorize: Interceptor = (next) => (request) => {
      request.header.set("authorization", `Bearer ${token}`);
      return next(request);
    };
    const [baseUrl, socket] = endpoint(address, options);
    this.#sessions = new Sessions(baseUrl, socket);
    // These are the parts of createGrpcTransport. Connect may change them, so its version is pinned.
    this.#http = createNodeHttpClient({ httpVersion: "2", sessionProvider: () => this.#sessions });
    this.#over = (httpClient) =>
      createTransport({
        baseUrl,
        httpClient,
        interceptors: token ? [authorize] : [],
        useBinaryFormat: true,
        acceptCompression: [],
        sendCompression: null,
        ...validateReadWriteMaxBytes(undefined, undefined, undefined),
      });
    this.#inner = this.#over(this.#http);
  }

  close(): void {
    this.#closed = true;
    this.#sessions.abort();
  }

  unary: Transport["unary"] = (method, signal, ...rest) =>
    this.#guard(signal, () => this.#inner.unary(method, signal, ...rest));

  stream: Transport["stream"] = async (method, signal, ...rest) => {
    const response = await this.#guard(signal, () => this.#inner.stream(method, signal, ...rest));
    const replies = response.message[Symbol.asyncIterator]();
    const next = () => this.#guard(signal, () => replies.next());
    return { ...response, message: { [Symbol.asyncIterator]: () => ({ next }) } };
  };

  /** ChunkStore's Write, for data that stays unchanged until the server has it. */
  writeInPlace: ChunkStore["write"] = (requests, options) => {
    const transport = this.#over((call) => this.#http({ ...call, body: frames(requests) }));
    const none = (async function* () {})();
    return this.#guard(options?.signal, () =>
      createClient(ChunkStoreService, transport).write(none, options),
    );
  };

  async #guard<T>(signal: AbortSignal | undefined, step: () => Promise<T>): Promise<T> {
    try {
      if (!this.#closed) {
        return await step();
      }
    } catch (failure) {
      if (!this.#closed) {
        throw translate(failure, signal);
      }
    }
    throw new HaulyardError(Code.Canceled, ErrorReason.UNSPECIFIED, "the client is closed");
  }
}

function endpoint(address: string, options: ClientOptions): [string, SecureClientSessionOptions] {
  const files = [options.caFile, options.certFile, options.keyFile];
  const [ca, cert, key] = files.map((file) => (file ? readFileSync(file) : undefined));
  if (!cert !== !key) {
    throw new TypeError("give both certFile and keyFile, or neither");
  }
  if ((ca || cert) && !address.startsWith("https://")) {
    throw new TypeError("certificates need TLS; start the address with https://");
  }
  const path = /^unix:(?:\/\/)?(.+)/.exec(address)?.[1];
  if (path) {
    return ["http://localhost", { createConnection: () => connect(path) }];
  }
  const [, scheme, host, port] = /^(https?:\/\/)?(\[[^\]/]+\]|[^:/@\s]+)(:\d+)?\/?$/.exec(address) ?? [];
  if (!scheme && !port) {
    throw new TypeError("the address must be HOST:PORT, https://HOST:PORT or unix:PATH");
  }
  const secure = { createConnection: (url: URL) => connectTls(url, { ca, cert, key }) };
  return [`${scheme ?? "http://"}${host}${port ?? ""}`, scheme === "https://" ? secure : {}];
}
