package haulyard;

import haulyard.common.v1.ErrorReason;
import java.io.IOException;
import java.io.OutputStream;
import java.util.Objects;
import java.util.function.Supplier;

/**
 * Writes one object, across broken connections. <b>Only {@link #commit} stores it.</b> A
 * try-with-resources block closes its stream after an exception too, so {@link #close} cannot take
 * the data to be whole. {@link #flush} does nothing. For one thread at a time.
 */
public final class ChunkOutputStream extends OutputStream {
  private final Upload upload;
  private final byte[] oneByte = new byte[1];
  private byte[] piece;
  private int filled;

  /** Committed, aborted or closed. */
  private boolean ended;

  /** Thrown from then on, so that a caller who swallows it cannot commit the wrong bytes. */
  private Throwable failure;

  ChunkOutputStream(Upload upload) {
    this.upload = upload;
    this.piece = upload.emptyPiece();
  }

  @Override
  public void write(int value) throws IOException {
    oneByte[0] = (byte) value;
    write(oneByte, 0, 1);
  }

  @Override
  public void write(byte[] bytes, int offset, int length) throws IOException {
    Objects.checkFromIndexSize(offset, length, bytes.length);
    requireOpen();
    for (int done = 0; done < length; ) {
      if (filled == piece.length) {
        piece = orDoom(() -> upload.send(piece));
        filled = 0;
      }
      int count = Math.min(length - done, piece.length - filled);
      System.arraycopy(bytes, offset + done, piece, filled, count);
      filled += count;
      done += count;
    }
  }

  /**
   * Stores the object, and returns once it is on disk. Flush or finish any stream that wraps this
   * one first. If the server is lost for good meanwhile, the key has its old object or this one.
   */
  public haulyard.chunkstore.v1.Object commit() throws IOException {
    requireOpen();
    haulyard.chunkstore.v1.Object stored = orDoom(() -> upload.finish(piece, filled));
    ended = true;
    return stored;
  }

  /** Gives the object up, and leaves its key as it was. After a commit it does nothing. */
  public void abort() {
    if (!ended && failure == null) {
      upload.abort();
    }
    ended = true;
  }

  /**
   * Does nothing after {@link #commit} or {@link #abort}.
   *
   * @throws IOException otherwise, having aborted, so that a forgotten commit is not silent
   */
  @Override
  public void close() throws IOException {
    if (!ended) {
      abort();
      HaulyardException uncommitted =
          new HaulyardException(
              ErrorReason.ERROR_REASON_UNFINISHED_STREAM,
              "the stream was closed without commit(), so nothing was stored");
      throw HaulyardException.asIoException(failure == null ? uncommitted : failure);
    }
  }

  /** Any failure, even a lack of memory, may leave a step half done, so none is tried again. */
  private <T> T orDoom(Supplier<T> step) throws IOException {
    try {
      return step.get();
    } catch (Throwable thrown) {
      failure = thrown;
      upload.abort();
      if (thrown instanceof HaulyardException) {
        throw HaulyardException.asIoException(thrown);
      }
      throw thrown;
    }
  }

  private void requireOpen() throws IOException {
    if (failure != null) {
      throw HaulyardException.asIoException(failure);
    }
    if (ended) {
      throw new IOException("the stream is already committed, aborted or closed");
    }
  }
}
