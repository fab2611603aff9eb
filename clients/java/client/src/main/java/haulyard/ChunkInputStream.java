package haulyard;

import com.google.protobuf.ByteString;
import haulyard.chunkstore.v1.ChunkStoreServiceGrpc;
import haulyard.chunkstore.v1.GetRequest;
import haulyard.chunkstore.v1.GetResponse;
import haulyard.chunkstore.v1.ReadRequest;
import haulyard.chunkstore.v1.ReadResponse;
import haulyard.common.v1.ErrorReason;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.util.Objects;
import java.util.zip.CRC32C;

/**
 * One generation of an object, read across broken connections. The last bytes are handed over only
 * once the checksum has matched. For one thread at a time.
 */
public final class ChunkInputStream extends InputStream {
  /** Get returns up to 4,000,000 bytes. */
  private static final int RECHECK_BYTES = 3 << 20;

  private final Connection connection;

  /** What has not arrived yet. */
  private final ReadRequest.Builder rest;

  private final haulyard.chunkstore.v1.Object object;

  /** A whole object is checked as one, and a range call by call. */
  private final boolean whole;

  /** What is handed over and not checked, and how much of that has come again. */
  private Tally received = new Tally();

  private Tally rechecked = new Tally();

  private final byte[] oneByte = new byte[1];
  private Call<?, ReadResponse> call;
  private ByteBuffer unread = ByteBuffer.allocate(0);
  private boolean verified;
  private boolean closed;

  /** Thrown from then on, so that a failure never looks like the end. */
  private Throwable failure;

  ChunkInputStream(Connection connection, ReadRequest.Builder request) throws IOException {
    this.connection = connection;
    this.rest = request;
    try {
      object = connection.patiently(this::attach);
    } catch (HaulyardException thrown) {
      throw HaulyardException.asIoException(thrown);
    }
    long available = object.getSize() - rest.getOffset();
    rest.setLength(rest.hasLength() ? Math.min(rest.getLength(), available) : available);
    rest.setIfGeneration(object.getGeneration());
    whole = rest.getLength() == object.getSize();
  }

  /** The whole object's description, even if only a range is being read. */
  public haulyard.chunkstore.v1.Object object() {
    return object;
  }

  @Override
  public int read() throws IOException {
    return read(oneByte, 0, 1) < 0 ? -1 : oneByte[0] & 0xff;
  }

  @Override
  public int read(byte[] buffer, int offset, int length) throws IOException {
    Objects.checkFromIndexSize(offset, length, buffer.length);
    if (length == 0) {
      return 0;
    }
    if (!fill()) {
      return -1;
    }
    int count = Math.min(length, unread.remaining());
    unread.get(buffer, offset, count);
    return count;
  }

  @Override
  public int available() {
    return unread.remaining();
  }

  @Override
  public void close() {
    closed = true;
    detach();
  }

  /** Returns whether there are bytes to read, which is false only at the end. */
  private boolean fill() throws IOException {
    if (closed) {
      throw new IOException("the stream is closed");
    }
    while (failure == null && !unread.hasRemaining() && !verified) {
      try {
        unread = connection.patiently(this::nextPiece).asReadOnlyByteBuffer();
      } catch (RuntimeException | Error thrown) {
        failure = thrown;
        detach();
        if (!(thrown instanceof HaulyardException)) {
          throw thrown;
        }
      }
    }
    if (failure != null) {
      throw HaulyardException.asIoException(failure);
    }
    return unread.hasRemaining();
  }

  /** The piece is empty while it resumes. A failure leaves the stream ready to call again. */
  private ByteString nextPiece() {
    if (call == null && !resume()) {
      return ByteString.EMPTY;
    }
    ByteString piece = rest.getLength() == 0 ? ByteString.EMPTY : nextReply().getData();
    // A caller who knows the size may never read on to the end, so check it now.
    ReadResponse end = piece.size() >= rest.getLength() ? nextReply() : null;
    received.add(piece);
    rest.setOffset(rest.getOffset() + piece.size()).setLength(rest.getLength() - piece.size());
    if (end != null) {
      int expected = whole ? object.getCrc32C() : end.getEnd().getCrc32C();
      requireIntact(end.hasEnd() && received.crc32c() == expected);
      verified = true;
      detach();
    }
    return piece;
  }

  /** Takes one step towards a new call, and returns whether there is one. */
  private boolean resume() {
    try {
      if (whole || received.length == 0) {
        attach();
      } else {
        recheck();
      }
      return call != null;
    } catch (HaulyardException thrown) {
      if (thrown.reason() == ErrorReason.ERROR_REASON_OBJECT_NOT_FOUND
          || thrown.reason() == ErrorReason.ERROR_REASON_PRECONDITION_FAILED) {
        throw new HaulyardException(
            ErrorReason.ERROR_REASON_SUPERSEDED,
            "the object was replaced or deleted while the connection was down; read it again");
      }
      throw thrown;
    }
  }

  /** A broken call's checksum never came, so this gets some of its bytes again. */
  private void recheck() {
    long left = received.length - rechecked.length;
    GetRequest request =
        GetRequest.newBuilder()
            .setKey(rest.getKey())
            .setKeyRaw(rest.getKeyRaw())
            .setTable(rest.getTable())
            .setFamily(rest.getFamily())
            .setIfGeneration(rest.getIfGeneration())
            .setOffset(rest.getOffset() - left)
            .setLength(Math.min(left, RECHECK_BYTES))
            .build();
    GetResponse reply =
        Connection.once(
            () -> ChunkStoreServiceGrpc.newBlockingStub(connection.channel).get(request));
    Tally again = new Tally();
    again.add(reply.getData());
    requireIntact(again.length == request.getLength() && again.crc32c() == reply.getCrc32C());
    rechecked.add(reply.getData());
    if (again.length == left) {
      requireIntact(rechecked.crc32c() == received.crc32c());
      received = new Tally();
      rechecked = new Tally();
    }
  }

  private static void requireIntact(boolean intact) {
    if (!intact) {
      throw new HaulyardException(
          ErrorReason.ERROR_REASON_DATA_DAMAGED,
          "the data was altered on its way from the server; read it again");
    }
  }

  private haulyard.chunkstore.v1.Object attach() {
    call = Call.of(connection, ChunkStoreServiceGrpc.getReadMethod(), rest.build());
    return nextReply().getObject();
  }

  private ReadResponse nextReply() {
    try {
      return call.receive();
    } catch (HaulyardException thrown) {
      detach();
      throw thrown;
    }
  }

  private void detach() {
    if (call != null) {
      call.close();
      call = null;
    }
  }

  /** A number of bytes, and their checksum. */
  private static final class Tally {
    private final CRC32C checksum = new CRC32C();
    long length;

    void add(ByteString data) {
      checksum.update(data.asReadOnlyByteBuffer());
      length += data.size();
    }

    int crc32c() {
      return (int) checksum.getValue();
    }
  }
}
