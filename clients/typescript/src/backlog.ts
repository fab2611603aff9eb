import { after, type Position, START, same } from "./objects.js";

/** The data in one message. An object that is no larger is sent as one Put. */
export const PIECE = 1 << 20;

/** An upload's bytes from `start` to `end`, which the server has not made durable. */
export class Backlog {
  start = START;
  end = START;
  pieces: { start: Position; data: Uint8Array }[] = [];
  #spare: ArrayBufferLike[] = [];

  get size(): bigint {
    return this.end.offset - this.start.offset;
  }

  /** Memory is reused: it lives too long for the collector to free it cheaply. */
  emptyPiece(): Buffer {
    const spare = this.#spare.pop();
    return spare ? Buffer.from(spare) : Buffer.allocUnsafeSlow(PIECE);
  }

  /** Takes over the start of a buffer from `emptyPiece`. */
  add(data: Uint8Array): void {
    this.pieces.push({ start: this.end, data });
    this.end = after(this.end, data);
  }

  /** Drops what precedes `durable`, if that is a position in this upload. */
  release(durable: Position): boolean {
    if (same(durable, this.end)) {
      this.#drop(this.pieces.length, durable);
      return true;
    }
    for (const [index, { start, data }] of this.pieces.entries()) {
      const cut = Number(durable.offset - start.offset);
      if (cut >= 0 && cut < data.length && same(after(start, data.subarray(0, cut)), durable)) {
        this.pieces[index] = { start: durable, data: data.subarray(cut) };
        this.#drop(index, durable);
        return true;
      }
    }
    return false;
  }

  #drop(count: number, start: Position): void {
    this.#spare.push(...this.pieces.splice(0, count).map(({ data }) => data.buffer));
    this.start = start;
  }
}
