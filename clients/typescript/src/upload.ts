import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { MessageInitShape } from "@bufbuild/protobuf";
import { Code } from "@connectrpc/connect";
import { Backlog, PIECE } from "./backlog.js";
import { cutShort, HaulyardError, hasReason, superseded } from "./errors.js";
import type { WriteRequest as Request } from "./frames.js";
import type { Object$, WriteOptionsSchema } from "./gen/chunkstore/v1/chunkstore_pb.js";
import { ErrorReason } from "./gen/common/v1/error_pb.js";
import { type ChunkStore, type Name, type Position, START, same } from "./objects.js";
import { Retry } from "./retry.js";

export type WriteOptions = MessageInitShape<typeof WriteOptionsSchema>;

/** Twice the server's interval between checkpoints, so that there is seldom a wait for one. */
const MOST_KEPT = 64 << 20;
const QUERY_TIMEOUT_MS = 30_000;

/** One Write call. Connect pulls its messages, so each is handed over when both sides are ready. */
class Write {
  sent: bigint;
  #reply: Promise<{ object?: Object$ }>;
  #cancel = new AbortController();
  #next?: Request;
  #ended = false;
  /** Wakes whichever side is waiting. */
  #wake = () => {};

  constructor(stub: ChunkStore, header: Request, from: Position) {
    this.sent = from.offset;
    this.#next = header;
    this.#reply = stub.write(this.#requests(), { signal: this.#cancel.signal });
    const end = () => {
      this.#ended = true;
      this.#wake();
    };
    this.#reply.then(end, end);
  }

  async send(step: Request["step"]): Promise<void> {
    while (this.#next && !this.#ended) {
      await this.#changed();
    }
    if (this.#ended) {
      await this.#reply;
      throw cutShort();
    }
    this.#next = { step };
    this.#wake();
  }

  async finish(end: Position): Promise<Object$ | undefined> {
    await this.send({ case: "finish", value: { size: end.offset, crc32c: end.crc32c } });
    return (await this.#reply).object;
  }

  cancel(): void {
    this.#cancel.abort();
  }

  async *#requests(): AsyncGenerator<Request> {
    while (!this.#ended) {
      const request = this.#next;
      if (!request) {
        await this.#changed();
        continue;
      }
      this.#next = undefined;
      this.#wake();
      yield request;
      if (request.step?.case === "finish") {
        return;
      }
    }
  }

  #changed(): Promise<void> {
    return new Promise((resolve) => {
      this.#wake = resolve;
    });
  }
}

/** Sends an object, making new calls as they break. */
export class Upload {
  #id: Name & { uploadId: string };
  #backlog = new Backlog();
  #call?: Write;
  #aborted = new AbortController();

  constructor(
    private readonly stub: ChunkStore,
    name: Name,
    private readonly options: WriteOptions | undefined,
    private readonly patienceMs: number,
  ) {
    this.#id = { ...name, uploadId: randomUUID() };
  }

  emptyPiece(): Buffer {
    return this.#backlog.emptyPiece();
  }

  async write(piece: Uint8Array): Promise<void> {
    this.#backlog.add(piece);
    if (this.#backlog.end.offset > PIECE) {
      await this.#send(false);
    }
  }

  async commit(): Promise<Object$ | undefined> {
    const { end, pieces } = this.#backlog;
    if (end.offset > PIECE) {
      return this.#send(true);
    }
    const { signal } = this.#aborted;
    const request = { ...this.#id, data: pieces[0]?.data, crc32c: end.crc32c, options: this.options };
    return (await new Retry(this.patienceMs, signal).call(() => this.stub.put(request, { signal }))).object;
  }

  async abort(): Promise<void> {
    this.#aborted.abort();
    this.#hangUp();
    if (this.#backlog.end.offset > PIECE) {
      // This only frees space early: an unfinished upload expires by itself.
      await this.stub.abortWrite(this.#id, { timeoutMs: 5000 }).catch(() => {});
    }
  }

  #hangUp(): void {
    this.#call?.cancel();
    this.#call = undefined;
  }

  async #send(finishing: boolean): Promise<Object$ | undefined> {
    const retry = new Retry(this.patienceMs, this.#aborted.signal);
    for (;;) {
      try {
        const call = await this.#catchUp();
        return await (finishing ? call.finish(this.#backlog.end) : this.#makeRoom(call));
      } catch (error) {
        this.#hangUp();
        const stored = await this.#recover(error, retry, finishing);
        if (stored) {
          return stored;
        }
      }
    }
  }

  async #catchUp(): Promise<Write> {
    this.#aborted.signal.throwIfAborted();
    const resume = this.#backlog.start;
    const value = { ...this.#id, options: this.options, resume };
    this.#call ??= new Write(this.stub, { step: { case: "header", value } }, resume);
    const call = this.#call;
    for (const { start, data } of this.#backlog.pieces) {
      if (start.offset === call.sent) {
        await call.send({ case: "data", value: data });
        call.sent += BigInt(data.length);
      }
    }
    return call;
  }

  async #makeRoom(call: Write): Promise<undefined> {
    for (let pause = 1; this.#backlog.size >= MOST_KEPT; pause = Math.min(2 * pause, 100)) {
      this.#backlog.release((await this.#query()).durable ?? START);
      if (this.#backlog.size >= MOST_KEPT) {
        // This also finds out if the call has failed.
        await call.send({ case: "flush", value: {} });
        await sleep(pause);
      }
    }
  }

  /** Finds where to carry on after `error`, or that the commit took place. */
  async #recover(error: unknown, retry: Retry, finishing: boolean): Promise<Object$ | undefined> {
    const before = this.#backlog.start;
    // A broken call's last checkpoint can land between a query and the next call.
    const mayHaveMoved = hasReason(error, ErrorReason.PRECONDITION_FAILED) && before.offset > 0;
    if (!mayHaveMoved) {
      await retry.waitOrThrow(error);
    }
    const { object, durable = START } = await retry.call(() => this.#query());
    if (finishing && object && same(durable, this.#backlog.end)) {
      return object;
    }
    const found = this.#backlog.release(durable);
    if (!same(this.#backlog.start, before)) {
      retry.progressed();
    } else if (mayHaveMoved) {
      throw error;
    } else if (!found && before.offset > 0) {
      throw superseded("the upload was aborted, or has expired; start it again");
    }
    return undefined;
  }

  async #query(): Promise<{ object?: Object$; durable?: Position }> {
    try {
      return await this.stub.queryWrite(this.#id, {
        timeoutMs: QUERY_TIMEOUT_MS,
        signal: this.#aborted.signal,
      });
    } catch (error) {
      if (hasReason(error, ErrorReason.UPLOAD_NOT_FOUND)) {
        return {};
      }
      // If uploads hold all of a connection's streams, ending one lets a query in.
      const message = "the server does not say how far the upload is";
      throw hasReason(error, ErrorReason.DEADLINE_EXCEEDED)
        ? new HaulyardError(Code.ResourceExhausted, ErrorReason.OVERLOADED, message)
        : error;
    }
  }
}
