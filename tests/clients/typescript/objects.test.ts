import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { rmSync, writeFileSync } from "node:fs";
import type { Readable, Writable } from "node:stream";
import { finished, pipeline } from "node:stream/promises";
import { test } from "node:test";
import { promisify } from "node:util";
import { type Client, ErrorReason } from "haulyard";
import { collect, connect, env, restart, seeded } from "./support.js";

const MIB = 1 << 20;
const DATA = createHash("shake128", { outputLength: 80 * MIB }).digest();

async function put(client: Client, key: string | Uint8Array, data: Buffer): Promise<void> {
  const file = client.create(key);
  await pipeline([data], file);
  assert.equal(file.object?.size, BigInt(data.length));
}

async function yields(file: Readable, expected: Buffer): Promise<void> {
  assert.ok(Buffer.concat(await collect(file)).equals(expected));
}

function write(file: Writable, data: Buffer): Promise<void> {
  return promisify<Buffer, void>((data, done) => file.write(data, done))(data);
}

test("round trip", async (t) => {
  const client = connect(t);
  const key = Buffer.from("ts/\xff", "latin1");
  for (const size of [0, 1, MIB, MIB + 1, 3 * MIB]) {
    await put(client, key, DATA.subarray(0, size));
    await yields(await client.open(key), DATA.subarray(0, size));
  }
  await yields(await client.open(key, { offset: 5, length: 10 }), DATA.subarray(5, 15));
  await yields(await client.open(key, { offset: 3 * MIB }), Buffer.of());
});

test("writes of any size, from a reused buffer, and reads survive broken connections", async (t) => {
  const client = connect(t, "YARD_FLAKY");
  const [below, reused, data] = [seeded(1), Buffer.alloc(4 * MIB), DATA.subarray(0, 40 * MIB)];
  const file = client.create("ts/cut", { options: { chunkSize: 700_001 } });
  for (let offset = 0; offset < data.length; ) {
    const count = data.copy(reused, 0, offset, offset + below(1 << below(23)));
    await write(file, reused.subarray(0, count));
    offset += count;
  }
  await finished(file.end());
  await yields(await client.open("ts/cut"), data);
  await yields(await client.open("ts/cut", { offset: 123 }), data.subarray(123));
});

test("an upload and a read survive crashes", async (t) => {
  const client = connect(t);
  const file = client.create("ts/crash");
  await write(file, DATA.subarray(0, 70 * MIB));
  await restart();
  await finished(file.end(DATA.subarray(70 * MIB)));

  const [stored, stale] = [await client.open("ts/crash"), await client.open("ts/crash")];
  await once(stored, "readable");
  await restart();
  await yields(stored, DATA);
  await put(client, "ts/crash", Buffer.from("new"));
  await assert.rejects(collect(stale), { reason: ErrorReason.SUPERSEDED });
});

test("an upload that is left commits nothing", async (t) => {
  const client = connect(t);
  await put(client, "ts/kept", Buffer.from("old"));
  for (const data of [DATA.subarray(0, 10), DATA.subarray(0, 3 * MIB)]) {
    async function* failing() {
      yield data;
      throw new RangeError();
    }
    await assert.rejects(pipeline(failing, client.create("ts/kept")), RangeError);

    const cancel = new AbortController();
    const file = client.create("ts/kept", { signal: cancel.signal });
    await write(file, data);
    cancel.abort();
    await assert.rejects(finished(file.end()), { name: "AbortError" });

    await write(client.create("ts/kept"), data);
  }
  await yields(await client.open("ts/kept"), Buffer.from("old"));
});

test("readers that are left free their calls", async (t) => {
  const client = connect(t);
  await put(client, "ts/left", DATA.subarray(0, 8 * MIB));
  // Together their windows would fill the connection's.
  for (let n = 0; n < 40; n++) {
    for await (const _ of await client.open("ts/left")) {
      break;
    }
  }
  await yields(await client.open("ts/left"), DATA.subarray(0, 8 * MIB));
});

test("a refusal stops an upload with its reason", async (t) => {
  const file = connect(t).create("a", { table: "no spaces" });
  await assert.rejects(pipeline([DATA], file), { reason: ErrorReason.BAD_REQUEST });
});

test("a failed precondition is not taken for a break", async (t) => {
  const client = connect(t, "YARD_FLAKY");
  const file = client.create("ts/taken", { options: { ifAbsent: true } });
  await write(file, DATA.subarray(0, 20 * MIB));
  await put(client, "ts/taken", Buffer.from("first"));
  await assert.rejects(finished(file.end()), { reason: ErrorReason.PRECONDITION_FAILED });
});

test("data altered on the way is refused", async (t) => {
  const plain = connect(t, "YARD_PLAIN", { caFile: undefined });
  const garbled = connect(t, "YARD_GARBLED", { caFile: undefined });
  for (const size of [10, 3 * MIB]) {
    const data = Buffer.concat([Buffer.from("<intact>".repeat(3)), DATA.subarray(0, size)]);
    await assert.rejects(put(garbled, "ts/altered", data), { reason: ErrorReason.CHECKSUM_MISMATCH });
    await put(plain, "ts/altered", data);
    for (const offset of [0, 1]) {
      await assert.rejects(collect(await garbled.open("ts/altered", { offset })), {
        reason: ErrorReason.DATA_DAMAGED,
      });
    }
  }
});

test("a range altered before a break is refused", async (t) => {
  t.after(() => rmSync(env("YARD_MENDED"), { force: true }));
  const data = Buffer.concat([Buffer.from("<intact>".repeat(4)), DATA.subarray(0, 14 * MIB)]);
  await put(connect(t, "YARD_PLAIN", { caFile: undefined }), "ts/resumed", data);
  for (const mend of [false, true]) {
    const file = await connect(t, "YARD_GARBLED", { caFile: undefined }).open("ts/resumed", { offset: 1 });
    const pieces = file[Symbol.asyncIterator]();
    assert.ok((await pieces.next()).value.includes("<broken>"));
    if (mend) {
      writeFileSync(env("YARD_MENDED"), "");
    }
    await assert.rejects(collect(pieces), { reason: ErrorReason.DATA_DAMAGED });
  }
});

test("an upload outlasts many resets, which Node can lose under TLS", async (t) => {
  const client = connect(t, "YARD_FLAKY");
  await put(client, "ts/reset", Buffer.concat([DATA, DATA]));
});
