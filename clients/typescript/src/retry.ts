import { setTimeout as sleep } from "node:timers/promises";
import { HaulyardError } from "./errors.js";

/** Allows further tries until its patience has passed without progress. */
export class Retry {
  #failing?: { deadline: number; pause: number };

  constructor(
    private readonly patienceMs: number,
    private readonly signal?: AbortSignal,
  ) {}

  progressed(): void {
    this.#failing = undefined;
  }

  async waitOrThrow(error: unknown): Promise<void> {
    this.#failing ??= { deadline: performance.now() + this.patienceMs, pause: 10 };
    if (!(error instanceof HaulyardError && error.transient) || performance.now() >= this.#failing.deadline) {
      throw error;
    }
    this.#failing.pause = Math.min(2 * this.#failing.pause, 1000);
    await sleep((this.#failing.pause * (1 + Math.random())) / 2, undefined, { signal: this.signal });
  }

  async call<T>(attempt: () => Promise<T>): Promise<T> {
    for (;;) {
      try {
        return await attempt();
      } catch (error) {
        await this.waitOrThrow(error);
      }
    }
  }

  /** Chains attempts until one ends without an error. Each item is progress. */
  async *stream<T>(attempt: (signal: AbortSignal) => AsyncIterable<T>): AsyncGenerator<T> {
    for (;;) {
      // Leaving a loop does not end a Connect call. Only its signal does.
      const call = new AbortController();
      try {
        for await (const item of attempt(AbortSignal.any([call.signal, this.signal ?? call.signal]))) {
          this.progressed();
          yield item;
        }
        return;
      } catch (error) {
        await this.waitOrThrow(error);
      } finally {
        call.abort();
      }
    }
  }
}
