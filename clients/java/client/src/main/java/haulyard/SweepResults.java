package haulyard;

import com.google.protobuf.ByteString;
import haulyard.common.v1.ErrorReason;
import haulyard.common.v1.JobInfo;
import haulyard.kvsweep.v1.Element;
import haulyard.kvsweep.v1.KeyResult;
import haulyard.kvsweep.v1.KvSweepServiceGrpc;
import haulyard.kvsweep.v1.ReadResultsRequest;
import haulyard.kvsweep.v1.ReadResultsResponse;
import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import java.util.function.Consumer;

/** A sweep's results, with the pieces of large values joined. */
final class SweepResults extends Reattaching<ReadResultsResponse, KeyResult> {
  private final Connection connection;
  private final ReadResultsRequest.Builder rest;

  /** What came after the last position, which a new call would send again. */
  private final List<KeyResult> held = new ArrayList<>();

  SweepResults(Connection connection, String id) {
    super(connection);
    this.connection = connection;
    this.rest = ReadResultsRequest.newBuilder().setId(id);
  }

  @Override
  Call<?, ReadResultsResponse> attach() {
    held.clear();
    return Call.of(connection, KvSweepServiceGrpc.getReadResultsMethod(), rest.build());
  }

  @Override
  boolean take(ReadResultsResponse reply, Queue<KeyResult> results) {
    held.addAll(reply.getResultsList());
    if (!reply.getPosition().isEmpty()) {
      rest.setPosition(reply.getPosition());
      release(results);
    }
    JobInfo job = reply.getJob().getInfo();
    switch (job.getState()) {
      case JOB_STATE_UNSPECIFIED:
      case JOB_STATE_RUNNING:
        return false;
      case JOB_STATE_SUCCEEDED:
      case JOB_STATE_INCOMPLETE:
        release(results);
        return true;
      case JOB_STATE_FAILED:
        throw new HaulyardException(job.getReason(), job.getMessage());
      default:
        throw new HaulyardException(
            ErrorReason.ERROR_REASON_JOB_STATE,
            "job " + job.getId() + " stopped before its end; retry it");
    }
  }

  private void release(Queue<KeyResult> results) {
    int first = 0;
    for (int last = 0; last < held.size(); last++) {
      if (!held.get(last).getContinues()) {
        results.add(first == last ? held.get(last) : join(held.subList(first, last + 1)));
        first = last + 1;
      }
    }
    held.clear();
  }

  private static KeyResult join(List<KeyResult> pieces) {
    KeyResult.Builder whole = pieces.get(pieces.size() - 1).toBuilder().clearElements();
    Joined string = new Joined();
    Joined field = new Joined();
    Joined value = new Joined();
    for (KeyResult piece : pieces) {
      string.add(piece.getValue(), piece.getValueRaw());
      for (Element part : piece.getElementsList()) {
        field.add(part.getField(), part.getFieldRaw());
        value.add(part.getValue(), part.getValueRaw());
        if (!part.getContinues()) {
          Element.Builder element = part.toBuilder();
          field.moveTo(element::setField, element::setFieldRaw);
          value.moveTo(element::setValue, element::setValueRaw);
          whole.addElements(element);
        }
      }
    }
    string.moveTo(whole::setValue, whole::setValueRaw);
    return whole.build();
  }

  /** A pair of fields, {@code x} and {@code x_raw}, put together from pieces. */
  private static final class Joined {
    private ByteString all = ByteString.EMPTY;

    void add(String text, ByteString bytes) {
      all = all.concat(ByteString.copyFromUtf8(text)).concat(bytes);
    }

    void moveTo(Consumer<String> text, Consumer<ByteString> bytes) {
      boolean isText = all.isValidUtf8();
      text.accept(isText ? all.toStringUtf8() : "");
      bytes.accept(isText ? ByteString.EMPTY : all);
      all = ByteString.EMPTY;
    }
  }
}
