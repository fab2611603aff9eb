package scenario;

import com.google.protobuf.ByteString;
import com.google.protobuf.UnsafeByteOperations;
import haulyard.ChunkInputStream;
import haulyard.ChunkOutputStream;
import haulyard.Haulyard;
import haulyard.chunkstore.v1.ChunkStoreServiceGrpc;
import haulyard.chunkstore.v1.Finish;
import haulyard.chunkstore.v1.ReadRequest;
import haulyard.chunkstore.v1.ReadResponse;
import haulyard.chunkstore.v1.WriteHeader;
import haulyard.chunkstore.v1.WriteRequest;
import haulyard.chunkstore.v1.WriteResponse;
import haulyard.iplocate.v1.BatchLocateRequest;
import haulyard.iplocate.v1.LocateResponse;
import io.grpc.stub.BlockingClientCall;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.zip.CRC32C;

/** {@code Bench SERVER}: times the client beside the generated stub, as rows of a table. */
public final class Bench {
  private static final int ROUNDS = 3;
  private static final int BLOCK = 128 << 10;
  private static final int BLOCKS = 8 << 10;
  private static final String KEY = "java-bench";

  private final Haulyard yard;
  private final byte[] data = new byte[64 * BLOCK];
  private final List<String> addresses = new Addresses().make("uniform", 1_000_000);

  private Bench(Haulyard yard) {
    this.yard = yard;
    new Random(1).nextBytes(data);
  }

  public static void main(String[] arguments) throws Exception {
    try (Haulyard yard = Haulyard.at(arguments[0]).connect()) {
      new Bench(yard).run();
    }
  }

  private void run() throws Exception {
    CRC32C whole = new CRC32C();
    for (int block = 0; block < BLOCKS; block++) {
      whole.update(data, offset(block), BLOCK);
    }
    int checksum = (int) whole.getValue();
    double megabytes = (double) BLOCK * BLOCKS / 1e6;
    transferRow("put", compare(megabytes, checksum, this::put, this::barePut));
    transferRow("get", compare(megabytes, (long) BLOCK * BLOCKS, this::get, this::bareGet));
    yard.chunks().delete(KEY);
    double[] rates = compare(1, bareLocate(), this::locate, this::bareLocate);
    System.out.printf(
        "| Java: locate 1,000,000 addresses | %.1f M/s | `BatchLocate` %.1f M/s | %.1fx | |%n",
        rates[0], rates[1], rates[0] / rates[1]);
  }

  private static void transferRow(String work, double[] rates) {
    double share = 100 * rates[0] / rates[1];
    System.out.printf(
        "| Java: %s 1 GiB | %.0f MB/s | bare stub %.0f MB/s | %.0f%% | 80%%: %s |%n",
        work, rates[0], rates[1], share, share >= 80 ? "met" : "missed");
  }

  /** The two median rates, after a round that warms the JVM. Checks what each run gives. */
  private static <T> double[] compare(
      double amount, T expected, Callable<T> client, Callable<T> stub) throws Exception {
    double[][] rates = new double[2][ROUNDS];
    for (int round = -1; round < ROUNDS; round++) {
      for (int side = 0; side < 2; side++) {
        long began = System.nanoTime();
        T outcome = (side == 0 ? client : stub).call();
        rates[side][Math.max(0, round)] = amount / ((System.nanoTime() - began) / 1e9);
        if (!outcome.equals(expected)) {
          throw new AssertionError("a run gave " + outcome + ", not " + expected);
        }
      }
    }
    Arrays.stream(rates).forEach(Arrays::sort);
    return new double[] {rates[0][ROUNDS / 2], rates[1][ROUNDS / 2]};
  }

  private int offset(int block) {
    return block * BLOCK % data.length;
  }

  private int put() throws Exception {
    try (ChunkOutputStream out = yard.chunks().create(KEY)) {
      for (int block = 0; block < BLOCKS; block++) {
        out.write(data, offset(block), BLOCK);
      }
      return out.commit().getCrc32C();
    }
  }

  private int barePut() throws Exception {
    BlockingClientCall<WriteRequest, WriteResponse> call =
        ChunkStoreServiceGrpc.newBlockingV2Stub(yard.channel())
            .withOnReadyThreshold(1 << 20)
            .write();
    call.write(WriteRequest.newBuilder().setHeader(WriteHeader.newBuilder().setKey(KEY)).build());
    for (int block = 0; block < BLOCKS; block++) {
      ByteString bytes = UnsafeByteOperations.unsafeWrap(data, offset(block), BLOCK);
      call.write(WriteRequest.newBuilder().setData(bytes).build());
    }
    call.write(WriteRequest.newBuilder().setFinish(Finish.getDefaultInstance()).build());
    call.halfClose();
    return call.read().getObject().getCrc32C();
  }

  private long get() throws Exception {
    byte[] buffer = new byte[BLOCK];
    long size = 0;
    try (ChunkInputStream in = yard.chunks().open(KEY)) {
      for (int read = in.read(buffer); read >= 0; read = in.read(buffer)) {
        size += read;
      }
    }
    return size;
  }

  private long bareGet() throws Exception {
    BlockingClientCall<?, ReadResponse> call =
        ChunkStoreServiceGrpc.newBlockingV2Stub(yard.channel())
            .read(ReadRequest.newBuilder().setKey(KEY).build());
    long size = 0;
    for (ReadResponse reply = call.read(); reply != null; reply = call.read()) {
      size += reply.getData().size();
    }
    return size;
  }

  private int locate() {
    return cities(yard.ipLocate().locateAll(addresses));
  }

  private int bareLocate() {
    List<LocateResponse> answers = new ArrayList<>();
    for (int from = 0; from < addresses.size(); from += 10_000) {
      BatchLocateRequest batch =
          BatchLocateRequest.newBuilder().addAllIps(addresses.subList(from, from + 10_000)).build();
      answers.addAll(yard.ipLocate().stub().batchLocate(batch).getResultsList());
    }
    return cities(answers);
  }

  private static int cities(Iterable<LocateResponse> answers) {
    int hash = 0;
    for (LocateResponse answer : answers) {
      hash = 31 * hash + answer.getCity().hashCode();
    }
    return hash;
  }
}
