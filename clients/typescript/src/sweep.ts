import { isUtf8 } from "node:buffer";
import type { MessageInitShape } from "@bufbuild/protobuf";
import { type Client, Code } from "@connectrpc/connect";
import { cutShort, HaulyardError } from "./errors.js";
import { ErrorReason } from "./gen/common/v1/error_pb.js";
import { JobState } from "./gen/common/v1/job_pb.js";
import type { CreateJobRequestSchema, Job, KvSweepService } from "./gen/kvsweep/v1/kvsweep_pb.js";
import type { Element, KeyResult } from "./gen/kvsweep/v1/result_pb.js";
import { asBytes } from "./objects.js";
import type { Retry } from "./retry.js";

type KvSweep = Client<typeof KvSweepService>;
export type NewSweep = MessageInitShape<typeof CreateJobRequestSchema>;
export type Keys = Iterable<string | Uint8Array> | AsyncIterable<string | Uint8Array>;

const BATCH_BYTES = 512 << 10;

export async function startSweep(stub: KvSweep, create: NewSweep, keys: Keys): Promise<Job> {
  if (typeof keys === "string") {
    throw new TypeError("expected several keys, as in an array, not a single one");
  }
  // Connect would pass a failure of `keys` off as a broken connection.
  const failures: unknown[] = [];
  async function* requests() {
    yield { create };
    const source = batches(keys);
    try {
      for (;;) {
        const batch = await source.next().catch((failure) => {
          failures.push(failure);
          throw failure;
        });
        yield { keysRaw: batch.value, finish: batch.done };
        if (batch.done) {
          return;
        }
      }
    } finally {
      await source.return([]);
    }
  }
  const { job } = await stub.uploadKeys(requests()).catch((error) => {
    throw failures[0] ?? error;
  });
  if (!job) {
    throw cutShort();
  }
  return job;
}

/** Yields the full batches, and returns the last. */
async function* batches(keys: Keys): AsyncGenerator<Uint8Array[], Uint8Array[]> {
  let [batch, size]: [Uint8Array[], number] = [[], 0];
  for await (const key of keys) {
    batch.push(Buffer.from(key));
    size += key.length + 4;
    if (size >= BATCH_BYTES) {
      yield batch;
      [batch, size] = [[], 0];
    }
  }
  return batch;
}

export async function* sweepResults(stub: KvSweep, id: string, retry: Retry): AsyncGenerator<KeyResult> {
  let position = "";
  async function* attempt(signal: AbortSignal): AsyncGenerator<KeyResult[]> {
    // What follows the last position would be sent again, so it waits for the next.
    let held: KeyResult[] = [];
    for await (const reply of stub.readResults({ id, position }, { signal })) {
      held = held.concat(reply.results);
      if (reply.position) {
        position = reply.position;
        yield held;
        held = [];
      }
      const info = reply.job?.info;
      if (info?.state === JobState.RUNNING) {
        yield [];
      } else if (info?.state === JobState.SUCCEEDED || info?.state === JobState.INCOMPLETE) {
        return;
      } else if (info) {
        const message = info.message || `job ${id} stopped before its end; retry it`;
        throw new HaulyardError(Code.Aborted, info.reason || ErrorReason.JOB_STATE, message);
      }
    }
    throw cutShort();
  }
  for await (const pieces of retry.stream(attempt)) {
    for (const whole of joined(pieces, joinResult)) {
      yield whole;
    }
  }
}

/** Replaces each run of pieces with the whole that they make up. */
function* joined<T extends { continues: boolean }>(
  pieces: T[],
  join: (run: T[], last: T) => T,
): Generator<T> {
  let start = 0;
  for (const [index, piece] of pieces.entries()) {
    if (!piece.continues) {
      yield index === start ? piece : join(pieces.slice(start, index + 1), piece);
      start = index + 1;
    }
  }
}

function joinResult(run: KeyResult[], last: KeyResult): KeyResult {
  const [value, valueRaw] = joinPair(run.flatMap((piece) => [piece.value, piece.valueRaw]));
  const elements = run.flatMap((piece) => piece.elements);
  return { ...last, value, valueRaw, elements: [...joined(elements, joinElement)] };
}

function joinElement(run: Element[], last: Element): Element {
  const [field, fieldRaw] = joinPair(run.flatMap((piece) => [piece.field, piece.fieldRaw]));
  const [value, valueRaw] = joinPair(run.flatMap((piece) => [piece.value, piece.valueRaw]));
  return { ...last, field, fieldRaw, value, valueRaw };
}

function joinPair(parts: (string | Uint8Array)[]): [string, Uint8Array] {
  const data = Buffer.concat(parts.map(asBytes));
  return isUtf8(data) ? [data.toString(), new Uint8Array()] : ["", data];
}
