import { Writable } from "node:stream";
import type { Object$ } from "./gen/chunkstore/v1/chunkstore_pb.js";
import type { Upload } from "./upload.js";

type Done = (error?: Error | null) => void;

/**
 * An upload. `end()` commits it, and "finish" comes once the object is on the server's disk.
 * Destroying it, as `pipeline` does after an error, commits nothing.
 */
export class ObjectWriter extends Writable {
  /** What was stored, once it is committed. */
  object?: Object$;
  #buffer?: Buffer;
  #filled = 0;

  constructor(
    private readonly upload: Upload,
    signal?: AbortSignal,
  ) {
    super({ signal });
  }

  override _write(data: Buffer, _encoding: string, done: Done): void {
    this.#cut(data).then(() => done(), done);
  }

  override _final(done: Done): void {
    this.#commit().then(() => done(), done);
  }

  override _destroy(error: Error | null, done: Done): void {
    (this.object ? Promise.resolve() : this.upload.abort()).then(() => done(error), done);
  }

  /** Copies, because the caller may reuse `data`, and a piece may have to be sent again. */
  async #cut(data: Buffer): Promise<void> {
    for (let taken = 0; taken < data.length; ) {
      this.#buffer ??= this.upload.emptyPiece();
      const count = data.copy(this.#buffer, this.#filled, taken);
      taken += count;
      this.#filled += count;
      if (this.#filled === this.#buffer.length) {
        await this.#sendBuffer();
      }
    }
  }

  async #commit(): Promise<void> {
    await this.#sendBuffer();
    this.object = await this.upload.commit();
  }

  async #sendBuffer(): Promise<void> {
    const piece = this.#buffer?.subarray(0, this.#filled);
    this.#buffer = undefined;
    this.#filled = 0;
    if (piece) {
      await this.upload.write(piece);
    }
  }
}
