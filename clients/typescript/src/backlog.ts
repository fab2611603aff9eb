import { after, type Position, START, same } from "./objects.js";

/** An upload's bytes from `start` to `end`, which the server has not made durable. */
export class Backlog {
  start = START;
  end = START;
  pieces: { start: Position; data: Uint8Array }[] = [];

  get size(): bigint {
    return this.end.offset - this.start.offset;
  }

  add(data: Uint8Array): void {
    this.pieces.push({ start: this.end, data });
    this.end = after(this.end, data);
  }

  /** Drops what precedes `durable`, if that is a position in this upload. */
  release(durable: Position): boolean {
    if (same(durable, this.end)) {
      this.start = durable;
      this.pieces = [];
      return true;
    }
    for (const [index, { start, data }] of this.pieces.entries()) {
      const cut = Number(durable.offset - start.offset);
      if (cut >= 0 && cut < data.length && same(after(start, data.subarray(0, cut)), durable)) {
        this.start = durable;
        this.pieces.splice(0, index + 1, { start: durable, data: data.subarray(cut) });
        return true;
      }
    }
    return false;
  }
}
