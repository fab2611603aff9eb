package haulyard;

import com.google.protobuf.ByteString;
import com.google.protobuf.UnsafeByteOperations;
import haulyard.chunkstore.v1.Position;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.stream.Collectors;
import java.util.zip.CRC32C;

/** The part of an upload that the server has not made durable, and that may have to be resent. */
final class Backlog {
  static final int PIECE = 128 << 10;

  private final Deque<Piece> pieces = new ArrayDeque<>();
  private final Deque<byte[]> spare = new ArrayDeque<>();
  private final CRC32C checksum = new CRC32C();
  private Position start = Position.getDefaultInstance();
  private Position end = start;

  Position start() {
    return start;
  }

  Position end() {
    return end;
  }

  long size() {
    return end.getOffset() - start.getOffset();
  }

  /** Arrays are reused: they live too long for the collector to free them cheaply. */
  byte[] emptyPiece() {
    return spare.isEmpty() ? new byte[PIECE] : spare.pop();
  }

  /** Takes over an array from {@link #emptyPiece}, and returns its data. */
  ByteString add(byte[] bytes, int length) {
    checksum.update(bytes, 0, length);
    Position before = end;
    end = position(before.getOffset() + length, (int) checksum.getValue());
    pieces.add(new Piece(bytes, before, end));
    return UnsafeByteOperations.unsafeWrap(bytes, 0, length);
  }

  List<ByteString> data() {
    return pieces.stream().map(piece -> piece.from(start)).collect(Collectors.toList());
  }

  /** Drops what comes before a position, if it is one in this stream, and says whether it is. */
  boolean release(Position durable) {
    long offset = durable.getOffset();
    if (offset < start.getOffset() || offset > end.getOffset() || !at(offset).equals(durable)) {
      return false;
    }
    while (!pieces.isEmpty() && pieces.peek().end.getOffset() <= offset) {
      spare.push(pieces.remove().bytes);
    }
    start = durable;
    return true;
  }

  private Position at(long offset) {
    if (offset == start.getOffset()) {
      return start;
    }
    return pieces.stream()
        .filter(piece -> offset < piece.end.getOffset())
        .findFirst()
        .map(piece -> piece.at(offset))
        .orElse(end);
  }

  private static Position position(long offset, int checksum) {
    return Position.newBuilder().setOffset(offset).setCrc32C(checksum).build();
  }

  private static final class Piece {
    final byte[] bytes;
    final Position start;
    final Position end;

    Piece(byte[] bytes, Position start, Position end) {
      this.bytes = bytes;
      this.start = start;
      this.end = end;
    }

    ByteString from(Position first) {
      int skipped = (int) Math.max(0, first.getOffset() - start.getOffset());
      int length = (int) (end.getOffset() - start.getOffset());
      return UnsafeByteOperations.unsafeWrap(bytes, skipped, length - skipped);
    }

    /**
     * The JDK's CRC32C cannot start from a value, so this goes bit by bit. It has work to do only
     * when the chunk size is no multiple of a piece, and then once in many megabytes.
     */
    Position at(long offset) {
      int state = ~start.getCrc32C();
      for (int index = 0; index < offset - start.getOffset(); index++) {
        state ^= bytes[index] & 0xff;
        for (int bit = 0; bit < 8; bit++) {
          state = (state >>> 1) ^ (0x82f63b78 & -(state & 1));
        }
      }
      return position(offset, ~state);
    }
  }
}
