import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { Client, ErrorReason, JobState, KeyStatus } from "haulyard";
import { collect, connect, env, restart, seeded } from "./support.js";

const url = env("YARD_REDIS");
const LARGE = "键".repeat(1_500_000);
const USERS = Array.from({ length: 5000 }, (_, n) => `user:${n + 1}`);

async function startFetch(client: Client, directory: string, bandwidth = 0n): Promise<string> {
  const { job } = await client.fetch.createJob({
    url: `${env("YARD_FTP")}/${directory}`,
    destination: `ts/${directory}`,
    options: { settle: {}, bandwidth },
  });
  return job?.info?.id ?? "";
}

async function startSweep(client: Client, keys: (string | Buffer)[], rate = 0n): Promise<string> {
  return (await client.startSweep({ url, options: { rate } }, keys)).info?.id ?? "";
}

test("a fetch is watched to its end, and listed", async (t) => {
  const client = connect(t);
  const jobId = await startFetch(client, "logs");
  assert.equal((await collect(client.watchFetch(jobId))).at(-1)?.info?.state, JobState.SUCCEEDED);
  assert.equal(readFileSync(`${env("YARD_FILES")}/ts/logs/7.log`, "utf8"), "line 7\n");
  assert.ok((await collect(client.fetchJobs())).some((job) => job.info?.id === jobId));
  assert.equal((await collect(client.fetchedFiles({ jobId }))).length, 25);
});

test("a watch reattaches after a crash", async (t) => {
  const client = connect(t);
  const watch = client.watchFetch(await startFetch(client, "slow", 1n << 20n));
  assert.equal((await watch.next()).value.info.state, JobState.RUNNING);
  const [rest] = await Promise.all([collect(watch), restart()]);
  assert.equal(rest.at(-1)?.info?.state, JobState.SUCCEEDED);
});

test("a sweep joins large values, and keeps bytes", async (t) => {
  const client = connect(t);
  const id = await startSweep(client, ["large", "wide", Buffer.from("raw\xff", "latin1"), "absent"]);
  const results = new Map((await collect(client.sweepResults(id))).map((result) => [result.key, result]));
  assert.ok(results.get("large")?.value === LARGE);
  const wide = results.get("wide")?.elements.map(({ field, value }) => [field, value === LARGE || value]);
  assert.deepEqual(wide?.sort(), [
    ["large", true],
    ["small", "1"],
  ]);
  assert.deepEqual([...(results.get("")?.valueRaw ?? [])], [0xfe, 0]);
  assert.equal(results.get("absent")?.status, KeyStatus.MISSING);
  assert.equal((await collect(client.watchSweep(id))).at(-1)?.progress?.found, 3n);
  assert.ok((await collect(client.sweepJobs())).some((job) => job.info?.id === id));
});

test("each result comes once across a crash", async (t) => {
  const client = connect(t);
  const results = client.sweepResults(await startSweep(client, USERS, 2500n));
  const first = await results.next();
  await restart();
  const pairs = [first.value, ...(await collect(results))].map(({ key, value }) => `${key} ${value}`);
  assert.deepEqual(pairs.sort(), USERS.map((key, n) => `${key} name ${n + 1}`).sort());
});

test("a value that a break cuts in two comes whole", async (t) => {
  const client = connect(t, "YARD_FLAKY");
  const results = await collect(client.sweepResults(await startSweep(client, Array(5).fill("large"))));
  assert.deepEqual(
    results.map(({ value }) => value === LARGE),
    Array(5).fill(true),
  );
});

test("a signal ends a watch, and the results of a cancelled sweep end in an error", async (t) => {
  const client = connect(t);
  const id = await startSweep(client, USERS, 10n);
  const cancel = new AbortController();
  const watch = client.watchSweep(id, { signal: cancel.signal });
  await watch.next();
  cancel.abort();
  await assert.rejects(collect(watch), { transient: false });
  await client.kvsweep.cancelJob({ id });
  await assert.rejects(collect(client.sweepResults(id)), { reason: ErrorReason.JOB_STATE });
});

test("keys that throw make no job", async (t) => {
  const client = connect(t);
  function* keys() {
    yield* Array(20_000).fill("k".repeat(100));
    throw new RangeError();
  }
  await assert.rejects(client.startSweep({ url, id: "ts-never" }, keys()), RangeError);
  await assert.rejects(client.kvsweep.getJob({ id: "ts-never" }), { reason: ErrorReason.JOB_NOT_FOUND });
});

test("a listing turns pages", async (t) => {
  const client = connect(t);
  const keys = Array.from({ length: 1001 }, (_, n) => `${1000 + n}`);
  await client.chunkstore.list({});
  await Promise.all(keys.map((key) => client.chunkstore.put({ key, table: "ts" })));
  assert.deepEqual(
    (await collect(client.objects("", { table: "ts" }))).map(({ key }) => key),
    keys,
  );
});

test("bulk locate agrees with the plain call", async (t) => {
  const [client, below] = [connect(t), seeded(1)];
  const ips = Array.from({ length: 2000 }, () => `${below(256)}.${below(256)}.${below(256)}.1`);
  ips.push("x", "1.0.1.1\n1.0.1.1", " 1.0.1.1:80\n", "240e:3b7::1", "9".repeat(300), "");
  const codes = [...Array(0x100).keys()].flatMap((n) => [n, 0x2000 + n]);
  for (const character of String.fromCharCode(...codes, 0x1680, 0x180e, 0x3000, 0xfeff)) {
    ips.push(`${character}1.0.1.1`, `1.0.1.1${character.repeat(70)}`);
  }
  const { results } = await client.iplocate.batchLocate({ ips });
  const expected = results.map(({ status, country, province, city, idc }) => ({
    status,
    country,
    province,
    city,
    idc,
  }));
  assert.deepEqual(await client.locate(Array(40).fill(ips).flat()), Array(40).fill(expected).flat());
  assert.deepEqual(await client.locate([]), []);
});

test("a client certificate, and a new table", async (t) => {
  const client = connect(t, "YARD_MUTUAL", {
    certFile: env("YARD_CERT_FILE"),
    keyFile: env("YARD_KEY_FILE"),
  });
  assert.notEqual((await client.locate(["1.0.1.1"]))[0]?.city, "Node");
  writeFileSync(env("YARD_TABLE"), "network,city\n1.0.0.0/8,Node\n");
  await client.iplocate.reload({});
  assert.equal((await client.locate(["1.0.1.1"]))[0]?.city, "Node");
});

test("a wrong token is refused on every kind of call", async (t) => {
  const client = connect(t, "YARD_SERVER", { token: "wrong" });
  const refused = { name: "HaulyardError", reason: ErrorReason.NOT_AUTHENTICATED };
  await assert.rejects(client.iplocate.locate({}), refused);
  await assert.rejects(client.open("a"), refused);
  await assert.rejects(client.startSweep({ url }, ["a"]), refused);
  await assert.rejects(client.locate(["a"]), refused);
});

test("an unknown authority is not trusted", async (t) => {
  const client = connect(t, "YARD_SERVER", { caFile: undefined, patienceMs: 100 });
  await assert.rejects(client.open("a"), { reason: ErrorReason.SERVER_UNREACHABLE, message: /certificate/ });
});

test("a Unix socket", async (t) => {
  const client = connect(t, "YARD_SOCKET", { caFile: undefined });
  assert.equal((await client.locate(["1.0.1.1"]))[0]?.province, "福建省");
});

test("mistakes are named, and not tried again", async (t) => {
  assert.throws(() => new Client("localhost"), /HOST:PORT/);
  assert.throws(() => connect(t, "YARD_PLAIN"), /https:/);
  assert.throws(() => connect(t, "YARD_SERVER", { token: "token\n" }), /line breaks/);
  const client = connect(t);
  await assert.rejects(client.open("a", { offset: -1 }), { transient: false });
  client.close();
  await assert.rejects(client.open("a"), /closed/);
});
