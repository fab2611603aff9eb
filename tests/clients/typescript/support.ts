// Clients of the servers that tests/clients/run starts.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import type { TestContext } from "node:test";
import { promisify } from "node:util";
import { Client, type ClientOptions } from "haulyard";

export function env(name: string): string {
  return process.env[name] ?? assert.fail(`${name} is not set`);
}

export function connect(t: TestContext, variable = "YARD_SERVER", changes: ClientOptions = {}): Client {
  const client = new Client(env(variable), {
    token: env("YARD_TOKEN"),
    caFile: env("YARD_CA_FILE"),
    ...changes,
  });
  t.after(() => client.close());
  return client;
}

export async function restart(): Promise<void> {
  await promisify(execFile)(env("YARD_RESTART"));
}

export async function collect<T>(items: AsyncIterable<T>): Promise<T[]> {
  const all = [];
  for await (const item of items) {
    all.push(item);
  }
  return all;
}

/** Repeatable whole numbers below a limit. */
export function seeded(seed: number): (limit: number) => number {
  let state = seed;
  return (limit) => {
    state = (state * 48271) % 0x7fffffff;
    return state % limit;
  };
}
