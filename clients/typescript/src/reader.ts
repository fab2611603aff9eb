import { addAbortSignal, Readable } from "node:stream";
import { Code } from "@connectrpc/connect";
import { cutShort, HaulyardError, hasReason, superseded } from "./errors.js";
import type { Object$ } from "./gen/chunkstore/v1/chunkstore_pb.js";
import { ErrorReason } from "./gen/common/v1/error_pb.js";
import { after, type ChunkStore, type Name, type Position, START, same } from "./objects.js";
import { Retry } from "./retry.js";

/** Get returns up to 4,000,000 bytes. */
const RECHECK_BYTES = 3n << 20n;

export interface Range {
  offset?: number | bigint;
  length?: number | bigint;
}

/** One generation of an object, read across broken connections. */
export class ObjectReader extends Readable {
  private constructor(
    /** The whole object, even if only a range is being read. */
    readonly object: Object$,
    private readonly pieces: AsyncIterator<Uint8Array>,
    private readonly call: AbortController,
  ) {
    super();
  }

  static async open(stub: ChunkStore, name: Name, range: Range, patienceMs: number, signal?: AbortSignal) {
    const call = new AbortController();
    const either = AbortSignal.any([call.signal, signal ?? call.signal]);
    const download = new Download(stub, name, range);
    const pieces = new Retry(patienceMs, either).stream((signal) => download.attempt(signal));
    await pieces.next();
    if (!download.object) {
      throw cutShort();
    }
    const reader = new ObjectReader(download.object, pieces, call);
    return signal ? addAbortSignal(signal, reader) : reader;
  }

  override _read(): void {
    this.pieces.next().then(
      ({ done, value }) => (done || value.length > 0 ? this.push(done ? null : value) : this._read()),
      (error) => this.destroy(error),
    );
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    this.call.abort();
    done(error);
  }
}

class Download {
  object?: Object$;
  #offset: bigint;
  #length: bigint;
  /** The object's checksum covers every call. A range has one for each. */
  #whole = false;
  /** What is handed over and not checked. */
  #received = START;
  /** How much of that has come again. */
  #rechecked = START;

  constructor(
    private readonly stub: ChunkStore,
    private readonly name: Name,
    { offset = 0n, length = 2n ** 64n - 1n }: Range,
  ) {
    this.#offset = BigInt(offset);
    this.#length = BigInt(length);
  }

  /** An empty piece shows progress, and the first that `object` is known. The last waits for the check. */
  async *attempt(signal: AbortSignal): AsyncGenerator<Uint8Array> {
    const ifGeneration = this.object?.generation;
    const request = { ...this.name, offset: this.#offset, length: this.#length, ifGeneration };
    try {
      while (!this.#whole && this.#received.offset > 0) {
        await this.#recheck(signal);
        yield new Uint8Array();
      }
      let received = this.#received;
      let last: Uint8Array[] = [];
      for await (const { step } of this.stub.read(request, { signal })) {
        if (step.case === "object" && !this.object) {
          this.#begin(step.value);
          yield new Uint8Array();
        } else if (step.case === "data") {
          received = after(received, step.value);
          const size = BigInt(step.value.length);
          if (size === this.#length) {
            last = [step.value];
          } else if (size > 0) {
            this.#received = received;
            this.#offset += size;
            this.#length -= size;
            yield step.value;
          }
        } else if (step.case === "end" && this.object) {
          const whole = { offset: this.object.size, crc32c: this.object.crc32c };
          check(received, this.#whole ? whole : step.value);
          return yield* last;
        }
      }
    } catch (error) {
      const gone =
        ifGeneration && hasReason(error, ErrorReason.OBJECT_NOT_FOUND, ErrorReason.PRECONDITION_FAILED);
      throw gone ? superseded("the object was replaced or deleted while it was being read") : error;
    }
    throw cutShort();
  }

  /** A broken call's checksum never came, so this gets some of its bytes again. */
  async #recheck(signal: AbortSignal): Promise<void> {
    const left = this.#received.offset - this.#rechecked.offset;
    const length = left < RECHECK_BYTES ? left : RECHECK_BYTES;
    const ifGeneration = this.object?.generation;
    const request = { ...this.name, offset: this.#offset - left, length, ifGeneration };
    const { data, crc32c } = await this.stub.get(request, { signal });
    check(after(START, data), { offset: length, crc32c });
    this.#rechecked = after(this.#rechecked, data);
    if (length === left) {
      check(this.#received, this.#rechecked);
      this.#received = this.#rechecked = START;
    }
  }

  #begin(object: Object$): void {
    this.object = object;
    if (this.#offset + this.#length > object.size) {
      this.#length = object.size - this.#offset;
    }
    this.#whole = this.#length === object.size;
  }
}

function check(received: Position, expected: Position): void {
  if (!same(received, expected)) {
    const message = "the data that arrived does not match the server's checksum";
    throw new HaulyardError(Code.DataLoss, ErrorReason.DATA_DAMAGED, message);
  }
}
