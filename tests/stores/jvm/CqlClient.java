import com.datastax.driver.core.*;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.StringJoiner;

/**
 * Cassandra's own driver.
 *
 * <ul>
 *   <li>{@code PORT cql} runs each line of input, and prints the rows, with their values in hex. The
 *       line {@code flip TABLE COLUMN CONDITION} flips a bit in the middle of one value.
 *   <li>{@code PORT time TABLE FILE} stores a file in 1 MiB chunks, one at a time, and reads it back. It
 *       prints the seconds that each took.
 * </ul>
 */
public class CqlClient {
  static final int CHUNK = 1 << 20;

  public static void main(String[] args) throws Exception {
    Cluster cluster = Cluster.builder()
        .addContactPoint("127.0.0.1")
        .withPort(Integer.parseInt(args[0]))
        .withCredentials("cassandra", "cassandra")
        .withProtocolVersion(ProtocolVersion.V4)
        .withQueryOptions(new QueryOptions().setMetadataEnabled(false).setConsistencyLevel(ConsistencyLevel.QUORUM))
        .withoutMetrics()
        .build();
    int status = 1;
    try {
      if (args[1].equals("cql")) {
        run(cluster.connect());
      } else {
        time(cluster.connect("\"Store\""), args[2], Files.readAllBytes(Path.of(args[3])));
      }
      status = 0;
    } catch (Exception error) {
      error.printStackTrace();
    }
    // Closing the driver politely takes seconds.
    System.exit(status);
  }

  static void run(Session session) throws Exception {
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = input.readLine()) != null; ) {
      if (line.startsWith("flip ")) {
        String[] words = line.split(" ", 4);
        flip(session, words[1], words[2], words[3]);
        continue;
      }
      for (Row row : session.execute(line)) {
        StringJoiner values = new StringJoiner(" ");
        for (int i = 0; i < row.getColumnDefinitions().size(); i++) {
          values.add(com.datastax.driver.core.utils.Bytes.toHexString(row.getBytesUnsafe(i)).substring(2));
        }
        System.out.println(values);
      }
    }
  }

  static void flip(Session session, String table, String column, String condition) {
    Row row = session.execute("SELECT " + column + " FROM " + table + " WHERE " + condition).one();
    byte[] value = com.datastax.driver.core.utils.Bytes.getArray(row.getBytes(0));
    value[value.length / 2] ^= 1;
    session.execute("UPDATE " + table + " SET " + column + " = ? WHERE " + condition, ByteBuffer.wrap(value));
  }

  static void time(Session session, String table, byte[] data) {
    session.execute("CREATE TABLE " + table + " (row int, number int, chunk blob, PRIMARY KEY (row, number))");
    PreparedStatement put = session.prepare("INSERT INTO " + table + " (row, number, chunk) VALUES (?, ?, ?)");
    PreparedStatement get = session.prepare("SELECT chunk FROM " + table + " WHERE row = ? AND number = ?");
    long began = System.nanoTime();
    for (int n = 0; n < data.length / CHUNK; n++) {
      session.execute(put.bind(n / 32, n, ByteBuffer.wrap(data, n * CHUNK, CHUNK)));
    }
    long written = System.nanoTime();
    for (int n = 0; n < data.length / CHUNK; n++) {
      if (!session.execute(get.bind(n / 32, n)).one().getBytes(0).equals(ByteBuffer.wrap(data, n * CHUNK, CHUNK))) {
        throw new IllegalStateException("chunk " + n + " differs");
      }
    }
    System.out.println((written - began) / 1e9 + " " + (System.nanoTime() - written) / 1e9);
  }
}
