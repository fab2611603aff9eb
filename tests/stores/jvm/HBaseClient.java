import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.HexFormat;
import org.apache.hadoop.hbase.Cell;
import org.apache.hadoop.hbase.CellUtil;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.*;
import org.apache.hadoop.hbase.util.Bytes;

/**
 * HBase's own client. Rows, qualifiers and values are written in hex.
 *
 * <ul>
 *   <li>{@code put TABLE FAMILY} makes the table, and stores each line of input: "ROW QUALIFIER VALUE".
 *   <li>{@code scan TABLE PREFIX...} prints such a line for each cell of the rows with those prefixes.
 *   <li>{@code time TABLE FAMILY FILE} stores a file in 1 MiB chunks, one at a time, and reads it
 *       back. It prints the seconds that each took.
 * </ul>
 */
public class HBaseClient {
  static final HexFormat HEX = HexFormat.of();
  static final int CHUNK = 1 << 20;

  public static void main(String[] args) throws Exception {
    TableName name = TableName.valueOf(args[1]);
    try (Connection connection = ConnectionFactory.createConnection()) {
      Table table = connection.getTable(name);
      if (args[0].equals("scan")) {
        for (int i = 2; i < args.length; i++) {
          scan(table, HEX.parseHex(args[i]));
        }
        return;
      }
      byte[] family = Bytes.toBytes(args[2]);
      connection.getAdmin().createTable(
          TableDescriptorBuilder.newBuilder(name).setColumnFamily(ColumnFamilyDescriptorBuilder.of(family)).build());
      if (args[0].equals("put")) {
        put(table, family);
      } else {
        time(table, family, Files.readAllBytes(Path.of(args[3])));
      }
    }
  }

  static void scan(Table table, byte[] prefix) throws Exception {
    for (Result row : table.getScanner(new Scan().setStartStopRowForPrefixScan(prefix))) {
      for (Cell cell : row.rawCells()) {
        System.out.println(String.join(" ", HEX.formatHex(row.getRow()),
            HEX.formatHex(CellUtil.cloneQualifier(cell)), HEX.formatHex(CellUtil.cloneValue(cell))));
      }
    }
  }

  static void put(Table table, byte[] family) throws Exception {
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = input.readLine()) != null; ) {
      String[] words = line.split(" ");
      table.put(new Put(HEX.parseHex(words[0])).addColumn(family, HEX.parseHex(words[1]), HEX.parseHex(words[2])));
    }
  }

  static void time(Table table, byte[] family, byte[] data) throws Exception {
    long began = System.nanoTime();
    for (int n = 0; n < data.length / CHUNK; n++) {
      byte[] chunk = Arrays.copyOfRange(data, n * CHUNK, (n + 1) * CHUNK);
      Put put = new Put(Bytes.toBytes(n / 32)).addColumn(family, Bytes.toBytes((long) n), chunk);
      table.put(put.setDurability(Durability.FSYNC_WAL));
    }
    long written = System.nanoTime();
    for (int n = 0; n < data.length / CHUNK; n++) {
      byte[] chunk = table.get(new Get(Bytes.toBytes(n / 32)).addColumn(family, Bytes.toBytes((long) n))).value();
      if (!Arrays.equals(chunk, 0, chunk.length, data, n * CHUNK, (n + 1) * CHUNK)) {
        throw new IllegalStateException("chunk " + n + " differs");
      }
    }
    System.out.println((written - began) / 1e9 + " " + (System.nanoTime() - written) / 1e9);
  }
}
