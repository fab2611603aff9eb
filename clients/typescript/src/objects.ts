import type { Client } from "@connectrpc/connect";
import { crc32c } from "@node-rs/crc32";
import type { ChunkStoreService } from "./gen/chunkstore/v1/chunkstore_pb.js";

export type ChunkStore = Client<typeof ChunkStoreService>;

export interface Name {
  keyRaw: Uint8Array;
  table?: string;
  family?: string;
}

/** A number of bytes, and their checksum. */
export interface Position {
  readonly offset: bigint;
  readonly crc32c: number;
}

export const START: Position = { offset: 0n, crc32c: 0 };

export function after(position: Position, data: Uint8Array): Position {
  return { offset: position.offset + BigInt(data.length), crc32c: crc32c(data, position.crc32c) };
}

export function same(a: Position, b: Position): boolean {
  return a.offset === b.offset && a.crc32c === b.crc32c;
}

export function asBytes(text: string | Uint8Array): Uint8Array {
  return typeof text === "string" ? Buffer.from(text) : text;
}
