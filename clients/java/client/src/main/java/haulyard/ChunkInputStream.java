package haulyard;

import com.google.protobuf.ByteString;
import haulyard.chunkstore.v1.ChunkStoreServiceGrpc;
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
  private final Connection connection;

  /** What has not arrived yet. */
  private final ReadRequest.Builder rest;

  private final haulyard.chunkstore.v1.Object object;

  /** A whole object is checked as one, and a range call by call. */
  private final boolean whole;

  private final CRC32C checksum = new CRC32C();
  private final byte[] oneByte = new byte[1];
  private Call<?, ReadResponse> call;
  private ByteBuffer unread = ByteBuffer.allocate(0);
  private boolean verified;
  private boolean closed;

  /** Thrown from then on, so that a failure never looks like the end. */
  private HaulyardException failure;

  ChunkInputStream(Connection connection, ReadRequest.Builder request) throws IOException {
    this.connection = connection;
    this.rest = request;
    try {
      object = connection.patiently(this::attach);
    } catch (HaulyardException thrown) {
      throw thrown.asIoException();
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
        unread = nextPiece();
      } catch (HaulyardException thrown) {
        failure = thrown;
        detach();
      }
    }
    if (failure != null) {
      throw failure.asIoException();
    }
    return unread.hasRemaining();
  }

  private ByteBuffer nextPiece() {
    ByteString piece = rest.getLength() == 0 ? ByteString.EMPTY : receive().getData();
    ByteBuffer bytes = piece.asReadOnlyByteBuffer();
    checksum.update(bytes.duplicate());
    rest.setOffset(rest.getOffset() + piece.size()).setLength(rest.getLength() - piece.size());
    // A caller who knows the size may never read on to the end, so check it now.
    if (rest.getLength() <= 0) {
      ReadResponse end = receive();
      int expected = whole ? object.getCrc32C() : end.getEnd().getCrc32C();
      if (!end.hasEnd() || (int) checksum.getValue() != expected) {
        throw new HaulyardException(
            ErrorReason.ERROR_REASON_DATA_DAMAGED,
            "the data was altered on its way from the server; read it again");
      }
      verified = true;
      detach();
    }
    return bytes;
  }

  private ReadResponse receive() {
    return connection.patiently(
        () -> {
          if (call == null) {
            resume();
          }
          return nextReply();
        });
  }

  private void resume() {
    try {
      attach();
    } catch (HaulyardException thrown) {
      if (thrown.reason() == ErrorReason.ERROR_REASON_OBJECT_NOT_FOUND
          || thrown.reason() == ErrorReason.ERROR_REASON_PRECONDITION_FAILED) {
        throw new HaulyardException(
            ErrorReason.ERROR_REASON_SUPERSEDED,
            "the object was replaced or deleted while the connection was down; read it again");
      }
      throw thrown;
    }
    if (!whole) {
      checksum.reset();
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
}
