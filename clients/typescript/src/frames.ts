import { create, type MessageInitShape, toBinary } from "@bufbuild/protobuf";
import { BinaryWriter, WireType } from "@bufbuild/protobuf/wire";
import { WriteRequestSchema } from "./gen/chunkstore/v1/chunkstore_pb.js";

export type WriteRequest = MessageInitShape<typeof WriteRequestSchema>;

const DATA_FIELD = WriteRequestSchema.field.data.number;

/**
 * A Write's requests as gRPC frames them, with no copy of their data. Connect would make three, and
 * collecting those takes most of an upload's time.
 */
export async function* frames(requests: AsyncIterable<WriteRequest>): AsyncGenerator<Uint8Array> {
  for await (const request of requests) {
    if (request.step?.case === "data") {
      const data = request.step.value;
      const head = new BinaryWriter().tag(DATA_FIELD, WireType.LengthDelimited).uint32(data.length);
      yield framed(head.finish(), data.length);
      yield data;
    } else {
      yield framed(toBinary(WriteRequestSchema, create(WriteRequestSchema, request)), 0);
    }
  }
}

/** A message's start, after a zero for "not compressed" and the length of the whole. */
function framed(start: Uint8Array, restLength: number): Uint8Array {
  const prefix = Buffer.alloc(5);
  prefix.writeUInt32BE(start.length + restLength, 1);
  return Buffer.concat([prefix, start]);
}
