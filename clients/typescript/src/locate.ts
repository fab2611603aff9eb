import type { Client } from "@connectrpc/connect";
import { cutShort } from "./errors.js";
import { type IpLocateService, Status } from "./gen/iplocate/v1/iplocate_pb.js";
import { Retry } from "./retry.js";

/** The answer for an address. The names are empty unless it was found. */
export interface Location {
  readonly status: Status;
  readonly country: string;
  readonly province: string;
  readonly city: string;
  readonly idc: string;
}

const BATCH = 1 << 16;
const LONGEST_ADDRESS = 64;
/** Unicode's White_Space is what the service ignores. `trim` has another set. */
const PADDED = new RegExp(
  `^\\p{White_Space}*(\\P{White_Space}{1,${LONGEST_ADDRESS}})\\p{White_Space}*$`,
  "u",
);
/** The answers with the ids 0 and 1, which precede every dictionary. */
const MISSES: readonly Location[] = [Status.NOT_FOUND, Status.INVALID].map((status) =>
  Object.freeze({ status, country: "", province: "", city: "", idc: "" }),
);

export class Locator {
  /** The last table's version, and its answers by id. Replaced, never changed. */
  #known = { version: "", table: [...MISSES] };

  constructor(
    private readonly stub: Client<typeof IpLocateService>,
    private readonly patienceMs: number,
  ) {}

  async locate(addresses: readonly string[], signal?: AbortSignal): Promise<Location[]> {
    const answers = new Array<Location>(addresses.length);
    for (let start = 0; start < addresses.length; start += BATCH) {
      const lines = Buffer.from(
        `${addresses
          .slice(start, start + BATCH)
          .map(oneLine)
          .join("\n")}\n`,
      );
      const { table, ids } = await new Retry(this.patienceMs, signal).call(() => this.#ask(lines, signal));
      for (let n = 0; n < ids.byteLength / 4; n++) {
        answers[start + n] = table[ids.getUint32(4 * n, true)] as Location;
      }
    }
    return answers;
  }

  async #ask(lines: Uint8Array, signal?: AbortSignal): Promise<{ table: Location[]; ids: DataView }> {
    let { version, table } = this.#known;
    let ids: DataView | undefined;
    async function* request(knownVersion: string) {
      yield { addresses: { case: "lines" as const, value: lines }, knownVersion };
    }
    for await (const { reply } of this.stub.locatePacked(request(version), { signal })) {
      if (reply.case === "dictionary") {
        if (reply.value.firstId === MISSES.length) {
          [version, table] = [reply.value.version, [...MISSES]];
        }
        for (const { country, province, city, idc } of reply.value.locations) {
          table.push(Object.freeze({ status: Status.FOUND, country, province, city, idc }));
        }
      } else if (reply.case === "ids") {
        ids = new DataView(reply.value.buffer, reply.value.byteOffset, reply.value.length);
      }
    }
    if (!ids) {
      throw cutShort();
    }
    this.#known = { version, table };
    return { table, ids };
  }
}

function oneLine(address: string): string {
  const fits = address.length <= LONGEST_ADDRESS && !address.includes("\n");
  return fits ? address : (PADDED.exec(address)?.[1] ?? "");
}
