package haulyard;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.google.protobuf.ByteString;
import haulyard.chunkstore.v1.Position;
import java.util.Random;
import java.util.zip.CRC32C;
import org.junit.jupiter.api.Test;

class BacklogTest {
  private final Random random = new Random(1);
  private final byte[] stream = new byte[20_000];

  private Position after(int length) {
    CRC32C checksum = new CRC32C();
    checksum.update(stream, 0, length);
    return Position.newBuilder().setOffset(length).setCrc32C((int) checksum.getValue()).build();
  }

  @Test
  void keepsExactlyWhatFollowsTheLastPositionOfItsOwnStream() {
    random.nextBytes(stream);
    Backlog backlog = new Backlog();
    int start = 0;
    for (int end = 0; end < stream.length - 20; ) {
      byte[] piece = backlog.emptyPiece();
      int length = random.nextInt(20);
      System.arraycopy(stream, end, piece, 0, length);
      backlog.add(piece, length);
      end += length;

      int durable = start + random.nextInt((end - start) / (1 + random.nextInt(8)) + 1);
      Position own = after(durable);
      assertFalse(backlog.release(own.toBuilder().setCrc32C(own.getCrc32C() + 1).build()));
      assertFalse(backlog.release(after(end + 1)));
      assertFalse(start > 0 && backlog.release(after(start - 1)));
      assertTrue(backlog.release(own));
      start = durable;

      assertEquals(after(end), backlog.end());
      assertEquals(
          ByteString.copyFrom(stream, start, end - start), ByteString.copyFrom(backlog.data()));
    }
  }
}
