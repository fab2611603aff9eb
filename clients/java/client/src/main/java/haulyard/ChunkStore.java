package haulyard;

import com.google.protobuf.ByteString;
import haulyard.chunkstore.v1.ChunkStoreServiceGrpc;
import haulyard.chunkstore.v1.ChunkStoreServiceGrpc.ChunkStoreServiceBlockingStub;
import haulyard.chunkstore.v1.DeleteRequest;
import haulyard.chunkstore.v1.ListRequest;
import haulyard.chunkstore.v1.ListResponse;
import haulyard.chunkstore.v1.ReadRequest;
import haulyard.chunkstore.v1.StatRequest;
import haulyard.chunkstore.v1.WriteHeader;
import haulyard.chunkstore.v1.WriteOptions;
import java.io.IOException;

/** ChunkStore: the objects of one table and family, as streams. */
public final class ChunkStore {
  private final Connection connection;
  private final ChunkStoreServiceBlockingStub stub;
  private final String table;
  private final String family;

  ChunkStore(Connection connection, String table, String family) {
    this.connection = connection;
    this.stub = ChunkStoreServiceGrpc.newBlockingStub(connection.channel);
    this.table = table;
    this.family = family;
  }

  /** The generated stub, for every other call. Its requests name their own table and family. */
  public ChunkStoreServiceBlockingStub stub() {
    return stub;
  }

  /** Begins an object, which replaces any under its key when the stream is committed. */
  public ChunkOutputStream create(String key) {
    return create(key, WriteOptions.getDefaultInstance());
  }

  public ChunkOutputStream create(String key, WriteOptions options) {
    return create(WriteHeader.newBuilder().setKey(key).setOptions(options));
  }

  /** For a key that is not UTF-8. */
  public ChunkOutputStream create(byte[] key, WriteOptions options) {
    return create(WriteHeader.newBuilder().setKeyRaw(ByteString.copyFrom(key)).setOptions(options));
  }

  private ChunkOutputStream create(WriteHeader.Builder header) {
    return new ChunkOutputStream(new Upload(connection, header.setTable(table).setFamily(family)));
  }

  public ChunkInputStream open(String key) throws IOException {
    return open(ReadRequest.newBuilder().setKey(key));
  }

  /** Reads at most {@code length} bytes, from {@code offset}. */
  public ChunkInputStream open(String key, long offset, long length) throws IOException {
    if (offset < 0 || length < 0) {
      throw new IllegalArgumentException("an offset or length cannot be negative");
    }
    return open(ReadRequest.newBuilder().setKey(key).setOffset(offset).setLength(length));
  }

  /** For a key that is not UTF-8. */
  public ChunkInputStream open(byte[] key) throws IOException {
    return open(ReadRequest.newBuilder().setKeyRaw(ByteString.copyFrom(key)));
  }

  private ChunkInputStream open(ReadRequest.Builder request) throws IOException {
    return new ChunkInputStream(connection, request.setTable(table).setFamily(family));
  }

  public haulyard.chunkstore.v1.Object stat(String key) {
    StatRequest request =
        StatRequest.newBuilder().setKey(key).setTable(table).setFamily(family).build();
    return connection.patiently(() -> stub.stat(request)).getObject();
  }

  /** The objects whose keys start with the prefix, in byte order of key. */
  public Cursor<haulyard.chunkstore.v1.Object> list(String prefix) {
    ListRequest.Builder request =
        ListRequest.newBuilder().setPrefix(prefix).setTable(table).setFamily(family);
    return new Pages<>(
        connection,
        token -> stub.list(request.setPageToken(token).build()),
        ListResponse::getObjectsList,
        ListResponse::getNextPageToken);
  }

  public void delete(String key) {
    DeleteRequest request =
        DeleteRequest.newBuilder().setKey(key).setTable(table).setFamily(family).build();
    Connection.once(() -> stub.delete(request));
  }
}
