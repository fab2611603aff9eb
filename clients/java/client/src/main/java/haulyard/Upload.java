package haulyard;

import static java.util.concurrent.TimeUnit.SECONDS;

import com.google.common.util.concurrent.Futures;
import com.google.protobuf.ByteString;
import haulyard.chunkstore.v1.AbortWriteRequest;
import haulyard.chunkstore.v1.ChunkStoreServiceGrpc;
import haulyard.chunkstore.v1.ChunkStoreServiceGrpc.ChunkStoreServiceBlockingStub;
import haulyard.chunkstore.v1.Finish;
import haulyard.chunkstore.v1.Flush;
import haulyard.chunkstore.v1.Position;
import haulyard.chunkstore.v1.PutRequest;
import haulyard.chunkstore.v1.QueryWriteRequest;
import haulyard.chunkstore.v1.QueryWriteResponse;
import haulyard.chunkstore.v1.WriteHeader;
import haulyard.chunkstore.v1.WriteRequest;
import haulyard.chunkstore.v1.WriteResponse;
import haulyard.common.v1.ErrorReason;
import io.grpc.StatusRuntimeException;
import java.util.ArrayDeque;
import java.util.Optional;
import java.util.Queue;
import java.util.UUID;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;

/**
 * The calls behind a {@link ChunkOutputStream}. After a broken one it resends its backlog, from a
 * position whose checksum it has compared with its own.
 */
final class Upload {
  /** Twice the server's interval between checkpoints, so that there is seldom a wait for one. */
  private static final long MOST_KEPT = 64 << 20;

  private static final long ASK_EVERY = 4 << 20;
  private static final long QUERY_SECONDS = 10;

  private final Connection connection;
  private final ChunkStoreServiceBlockingStub stub;
  private final WriteHeader.Builder header;
  private final Backlog backlog = new Backlog();

  /** The part of the backlog that the present call has not carried. */
  private final Queue<ByteString> unsent = new ArrayDeque<>();

  private Call<WriteRequest, WriteResponse> call;
  private Future<QueryWriteResponse> asked;

  Upload(Connection connection, WriteHeader.Builder header) {
    this.connection = connection;
    this.stub = ChunkStoreServiceGrpc.newBlockingStub(connection.channel);
    this.header = header.setUploadId(UUID.randomUUID().toString());
  }

  byte[] emptyPiece() {
    return backlog.emptyPiece();
  }

  /** Keeps the piece, and returns an empty one. */
  byte[] send(byte[] fullPiece) {
    unsent.add(backlog.add(fullPiece, fullPiece.length));
    persist(false);
    return emptyPiece();
  }

  haulyard.chunkstore.v1.Object finish(byte[] lastPiece, int length) {
    ByteString data = backlog.add(lastPiece, length);
    if (!header.hasResume()) {
      return put(data);
    }
    unsent.add(data);
    return persist(true).orElseThrow();
  }

  /** Frees the server's space now if it can be reached. Otherwise the upload expires there. */
  void abort() {
    if (!header.hasResume()) {
      return;
    }
    hangUp();
    try {
      stub.withDeadlineAfter(QUERY_SECONDS, SECONDS)
          .abortWrite(
              AbortWriteRequest.newBuilder()
                  .setKey(header.getKey())
                  .setKeyRaw(header.getKeyRaw())
                  .setTable(header.getTable())
                  .setFamily(header.getFamily())
                  .setUploadId(header.getUploadId())
                  .build());
    } catch (StatusRuntimeException unreachable) {
      // Nothing was committed either way.
    }
  }

  private haulyard.chunkstore.v1.Object put(ByteString data) {
    PutRequest request =
        PutRequest.newBuilder()
            .setKey(header.getKey())
            .setKeyRaw(header.getKeyRaw())
            .setTable(header.getTable())
            .setFamily(header.getFamily())
            .setOptions(header.getOptions())
            .setUploadId(header.getUploadId())
            .setData(data)
            .setCrc32C(backlog.end().getCrc32C())
            .build();
    return connection.patiently(() -> stub.put(request)).getObject();
  }

  /** Sends what is unsent, in as many calls as it takes. Gives the object if it is finishing. */
  private Optional<haulyard.chunkstore.v1.Object> persist(boolean finishing) {
    Connection.Retry retry = connection.retry();
    while (true) {
      try {
        transmit();
        if (finishing) {
          return Optional.of(commit());
        }
        awaitRoom();
        return Optional.empty();
      } catch (HaulyardException failure) {
        hangUp();
        Optional<haulyard.chunkstore.v1.Object> stored = recover(failure, retry);
        if (stored.isPresent()) {
          return stored;
        }
      }
    }
  }

  private void transmit() {
    if (call == null) {
      unsent.clear();
      unsent.addAll(backlog.data());
      call = new Call<>(connection, ChunkStoreServiceGrpc.getWriteMethod());
      call.send(WriteRequest.newBuilder().setHeader(header.setResume(backlog.start())).build());
    }
    while (!unsent.isEmpty()) {
      call.send(WriteRequest.newBuilder().setData(unsent.remove()).build());
    }
  }

  private haulyard.chunkstore.v1.Object commit() {
    Position end = backlog.end();
    Finish.Builder finish = Finish.newBuilder().setSize(end.getOffset()).setCrc32C(end.getCrc32C());
    call.sendLast(WriteRequest.newBuilder().setFinish(finish).build());
    return call.receive().getObject();
  }

  /** Learns how far the server is without stopping to ask, which would empty the pipeline. */
  private void askAhead() {
    if (asked != null && asked.isDone()) {
      try {
        backlog.release(Futures.getDone(asked).getDurable());
      } catch (ExecutionException unanswered) {
        // If that matters, the backlog fills, and the query that follows meets the same failure.
      }
      asked = null;
    }
    boolean due = backlog.size() > MOST_KEPT / 2 && backlog.end().getOffset() % ASK_EVERY == 0;
    if (asked == null && due) {
      asked = ChunkStoreServiceGrpc.newFutureStub(connection.channel).queryWrite(queryRequest());
    }
  }

  private void awaitRoom() {
    askAhead();
    for (long pause = 1; backlog.size() >= MOST_KEPT; pause = Math.min(100, 2 * pause)) {
      QueryWriteResponse state = query();
      if (!state.hasDurable() || !backlog.release(state.getDurable())) {
        // The server has not come to the header yet, or the upload is gone. Then this fails.
        call.send(WriteRequest.newBuilder().setFlush(Flush.getDefaultInstance()).build());
      }
      if (backlog.size() >= MOST_KEPT) {
        call.idle(pause);
      }
    }
  }

  /** Finds where the next call should start, or that the broken one did commit. */
  private Optional<haulyard.chunkstore.v1.Object> recover(
      HaulyardException failure, Connection.Retry retry) {
    Position resumedAt = header.getResume();
    // A broken call's last checkpoint can land between the query and the next call.
    boolean mayHaveMoved =
        failure.reason() == ErrorReason.ERROR_REASON_PRECONDITION_FAILED
            && resumedAt.getOffset() > 0;
    if (!mayHaveMoved) {
      retry.after(failure);
    }
    QueryWriteResponse state = connection.patiently(this::query);
    if (state.hasObject() && state.getDurable().equals(backlog.end())) {
      return Optional.of(state.getObject());
    }
    boolean found = state.hasDurable() && backlog.release(state.getDurable());
    if (found && !backlog.start().equals(resumedAt)) {
      retry.reset();
    } else if (mayHaveMoved) {
      throw failure;
    } else if (!found && backlog.start().getOffset() > 0) {
      throw new HaulyardException(
          ErrorReason.ERROR_REASON_SUPERSEDED,
          "the server no longer has this upload, which may have expired; start it again");
    }
    return Optional.empty();
  }

  /** The reply is empty if the server does not know the upload. */
  private QueryWriteResponse query() {
    try {
      return stub.withDeadlineAfter(QUERY_SECONDS, SECONDS).queryWrite(queryRequest());
    } catch (StatusRuntimeException thrown) {
      HaulyardException failure = HaulyardException.from(thrown);
      switch (failure.reason()) {
        case ERROR_REASON_UPLOAD_NOT_FOUND:
          return QueryWriteResponse.getDefaultInstance();
        case ERROR_REASON_DEADLINE_EXCEEDED:
          // If uploads hold all of a connection's streams, only hanging up lets a query in.
          throw new HaulyardException(
              ErrorReason.ERROR_REASON_OVERLOADED, "the server does not say how far the upload is");
        default:
          throw failure;
      }
    }
  }

  private QueryWriteRequest queryRequest() {
    return QueryWriteRequest.newBuilder()
        .setKey(header.getKey())
        .setKeyRaw(header.getKeyRaw())
        .setTable(header.getTable())
        .setFamily(header.getFamily())
        .setUploadId(header.getUploadId())
        .build();
  }

  private void hangUp() {
    asked = null;
    if (call != null) {
      call.close();
      call = null;
    }
  }
}
