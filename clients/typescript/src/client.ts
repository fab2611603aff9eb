import { createClient, type Client as Stub } from "@connectrpc/connect";
import { cutShort } from "./errors.js";
import { ChunkStoreService, type Object$ } from "./gen/chunkstore/v1/chunkstore_pb.js";
import { type JobInfo, JobState } from "./gen/common/v1/job_pb.js";
import {
  type Job as FetchJob,
  FetchService,
  type FileOutcome,
  type FileRecord,
} from "./gen/fetch/v1/fetch_pb.js";
import { IpLocateService } from "./gen/iplocate/v1/iplocate_pb.js";
import { KvSweepService, type Job as SweepJob } from "./gen/kvsweep/v1/kvsweep_pb.js";
import type { KeyResult } from "./gen/kvsweep/v1/result_pb.js";
import { type Location, Locator } from "./locate.js";
import { asBytes } from "./objects.js";
import { ObjectReader, type Range } from "./reader.js";
import { Retry } from "./retry.js";
import { type Keys, type NewSweep, startSweep, sweepResults } from "./sweep.js";
import { type ClientOptions, Connection } from "./transport.js";
import { Upload, type WriteOptions } from "./upload.js";
import { ObjectWriter } from "./writer.js";

/** Where objects are. Each is "default" if left out. */
export interface Shelf {
  table?: string;
  family?: string;
}

export interface Cancellable {
  signal?: AbortSignal;
}

/**
 * One connection, made at the first call. The methods here call again while the server is away. The four
 * fields are the generated stubs, which call once. Both fail with a HaulyardError.
 */
export class Client {
  readonly fetch: Stub<typeof FetchService>;
  readonly chunkstore: Stub<typeof ChunkStoreService>;
  readonly kvsweep: Stub<typeof KvSweepService>;
  readonly iplocate: Stub<typeof IpLocateService>;
  #connection: Connection;
  #patienceMs: number;
  #locator: Locator;

  /** `address` is HOST:PORT, https://HOST:PORT or unix:PATH. */
  constructor(address = "127.0.0.1:50051", options: ClientOptions = {}) {
    this.#connection = new Connection(address, options);
    this.#patienceMs = options.patienceMs ?? 60_000;
    this.fetch = createClient(FetchService, this.#connection);
    this.chunkstore = createClient(ChunkStoreService, this.#connection);
    this.kvsweep = createClient(KvSweepService, this.#connection);
    this.iplocate = createClient(IpLocateService, this.#connection);
    this.#locator = new Locator(this.iplocate, this.#patienceMs);
  }

  /** Ends every call. Uploads under way commit nothing. */
  close(): void {
    this.#connection.close();
  }

  /** Starts an object, which replaces any under its key when it is committed. */
  create(key: string | Uint8Array, how: Shelf & Cancellable & { options?: WriteOptions } = {}): ObjectWriter {
    const name = { keyRaw: asBytes(key), table: how.table, family: how.family };
    const stub = { ...this.chunkstore, write: this.#connection.writeInPlace };
    return new ObjectWriter(new Upload(stub, name, how.options, this.#patienceMs), how.signal);
  }

  /** Opens an object, or a range of it. Read the stream to its end, or destroy it. */
  open(key: string | Uint8Array, how: Shelf & Cancellable & Range = {}): Promise<ObjectReader> {
    const name = { keyRaw: asBytes(key), table: how.table, family: how.family };
    return ObjectReader.open(this.chunkstore, name, how, this.#patienceMs, how.signal);
  }

  /** The objects whose keys start with `prefix`, in order of key. */
  async *objects(prefix: string | Uint8Array = "", { table, family }: Shelf = {}): AsyncGenerator<Object$> {
    for await (const page of this.#pages(this.chunkstore.list, {
      prefixRaw: asBytes(prefix),
      table,
      family,
    })) {
      yield* page.objects;
    }
  }

  async *fetchJobs(): AsyncGenerator<FetchJob> {
    for await (const page of this.#pages(this.fetch.listJobs, {})) {
      yield* page.jobs;
    }
  }

  /** The journal of one job or of all, narrowed by a glob or an outcome. */
  async *fetchedFiles(
    query: { jobId?: string; name?: string; outcome?: FileOutcome } = {},
  ): AsyncGenerator<FileRecord> {
    for await (const page of this.#pages(this.fetch.listFiles, query)) {
      yield* page.files;
    }
  }

  /** The job as it runs. The last item's `info.state` says how it ended. */
  watchFetch(id: string, { signal }: Cancellable = {}): AsyncGenerator<FetchJob> {
    return this.#watch((signal) => this.fetch.watchJob({ id }, { signal }), signal);
  }

  async *sweepJobs(): AsyncGenerator<SweepJob> {
    for await (const page of this.#pages(this.kvsweep.listJobs, {})) {
      yield* page.jobs;
    }
  }

  /** The job as it runs. The last item's `info.state` says how it ended. */
  watchSweep(id: string, { signal }: Cancellable = {}): AsyncGenerator<SweepJob> {
    return this.#watch((signal) => this.kvsweep.watchJob({ id }, { signal }), signal);
  }

  /** Starts a job on any number of keys. If `keys` throws, no job is made. */
  startSweep(create: NewSweep, keys: Keys): Promise<SweepJob> {
    return startSweep(this.kvsweep, create, keys);
  }

  /** One whole result for each key. Throws if the job fails or is cancelled. */
  sweepResults(id: string, { signal }: Cancellable = {}): AsyncGenerator<KeyResult> {
    return sweepResults(this.kvsweep, id, new Retry(this.#patienceMs, signal));
  }

  /** One answer for each address, in order. */
  locate(addresses: readonly string[], { signal }: Cancellable = {}): Promise<Location[]> {
    return this.#locator.locate(addresses, signal);
  }

  async *#pages<Query, Page extends { nextPageToken: string }>(
    method: (request: Query) => Promise<Page>,
    query: Query,
  ): AsyncGenerator<Page> {
    let pageToken = "";
    do {
      const page = await new Retry(this.#patienceMs).call(() => method({ ...query, pageToken }));
      yield page;
      pageToken = page.nextPageToken;
    } while (pageToken);
  }

  #watch<Job extends { info?: JobInfo }>(
    call: (signal: AbortSignal) => AsyncIterable<{ job?: Job }>,
    signal?: AbortSignal,
  ): AsyncGenerator<Job> {
    return new Retry(this.#patienceMs, signal).stream(async function* (signal) {
      for await (const { job } of call(signal)) {
        if (job) {
          yield job;
          if (job.info?.state !== JobState.RUNNING) {
            return;
          }
        }
      }
      throw cutShort();
    });
  }
}
