// Times a 1 GiB put and get, through the client's streams and through the bare stub. The stub has a
// connection like the client's, since Node's default windows would slow it.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { pipeline } from "node:stream/promises";
import { crc32c } from "@node-rs/crc32";
import { Client } from "haulyard";

const [SIZE, MIB, ROUNDS] = [1 << 30, 1 << 20, 3];
const key = "bench";
const blocks: Buffer[] = Array(SIZE / MIB).fill(randomBytes(MIB));
const client = new Client(process.env.YARD_PLAIN);
const stub = new Client(process.env.YARD_PLAIN).chunkstore;

async function put() {
  const file = client.create(key);
  await pipeline(blocks, file);
  return file.object?.crc32c;
}

async function barePut(messageSize: number) {
  async function* requests(): Parameters<typeof stub.write>[0] {
    yield { step: { case: "header", value: { key } } };
    for (const block of blocks) {
      for (let at = 0; at < MIB; at += messageSize) {
        yield { step: { case: "data", value: block.subarray(at, at + messageSize) } };
      }
    }
    yield { step: { case: "finish", value: {} } };
  }
  return (await stub.write(requests())).object?.crc32c;
}

async function get() {
  let total = 0;
  for await (const piece of await client.open(key)) {
    total += piece.length;
  }
  return total;
}

async function bareGet() {
  let total = 0;
  for await (const { step } of stub.read({ key })) {
    total += step.case === "data" ? step.value.length : 0;
  }
  return total;
}

async function timed(label: string, work: () => Promise<unknown>, expected: number) {
  const start = performance.now();
  assert.equal(await work(), expected);
  console.log(label, (performance.now() - start) / 1000);
}

const checksum = blocks.reduce((sum, block) => crc32c(block, sum), 0);
for (let round = 0; round < ROUNDS; round++) {
  await timed("put client", put, checksum);
  await timed("put bare-256KiB", () => barePut(MIB / 4), checksum);
  await timed("put bare-1MiB", () => barePut(MIB), checksum);
}
for (let round = 0; round < ROUNDS; round++) {
  await timed("get client", get, SIZE);
  await timed("get bare", bareGet, SIZE);
}
await stub.delete({ key });
