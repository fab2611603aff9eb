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
import org.apache.hadoop.hbase.quotas.QuotaSettingsFactory;
import org.apache.hadoop.hbase.quotas.SpaceViolationPolicy;
import org.apache.hadoop.hbase.util.Bytes;

/**
 * HBase's own client. Rows, qualifiers and values are written in hex.
 *
 * <ul>
 *   <li>{@code put TABLE FAMILY} makes the table, and stores each line of input: "ROW QUALIFIER VALUE".
 *   <li>{@code scan TABLE PREFIX...} prints such a line for each cell of the rows with those prefixes.
 *   <li>{@code edit} carries out each line of input: "flip|remove TABLE ROW FAMILY QUALIFIER", or
 *       "plant TABLE ROW FAMILY QUALIFIER VALUE", which dates its cell to 1970.
 *   <li>{@code quota BYTES TABLE...} has each table refuse writes while its files are larger than that.
 *   <li>{@code time TABLE FAMILY FILE} stores a file in 1 MiB chunks, one at a time, and reads it
 *       back. It prints the seconds that each took.
 * </ul>
 */
public class HBaseClient {
  static final HexFormat HEX = HexFormat.of();
  static final int CHUNK = 1 << 20;

  public static void main(String[] args) throws Exception {
    try (Connection connection = ConnectionFactory.createConnection()) {
      Admin admin = connection.getAdmin();
      switch (args[0]) {
        case "scan" -> {
          for (int i = 2; i < args.length; i++) {
            scan(connection.getTable(TableName.valueOf(args[1])), HEX.parseHex(args[i]));
          }
        }
        case "edit" -> edit(connection);
        case "quota" -> {
          for (int i = 2; i < args.length; i++) {
            TableName name = TableName.valueOf(args[i]);
            admin.setQuota(
                QuotaSettingsFactory.limitTableSpace(name, Long.parseLong(args[1]), SpaceViolationPolicy.NO_WRITES));
            admin.flush(name);
          }
        }
        default -> {
          TableName name = TableName.valueOf(args[1]);
          byte[] family = Bytes.toBytes(args[2]);
          admin.createTable(
              TableDescriptorBuilder.newBuilder(name).setColumnFamily(ColumnFamilyDescriptorBuilder.of(family)).build());
          if (args[0].equals("put")) {
            put(connection.getTable(name), family);
          } else {
            time(connection.getTable(name), family, Files.readAllBytes(Path.of(args[3])));
          }
        }
      }
    }
  }

  static void edit(Connection connection) throws Exception {
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = input.readLine()) != null; ) {
      String[] words = line.split(" ");
      Table table = connection.getTable(TableName.valueOf(words[1]));
      byte[] row = HEX.parseHex(words[2]), family = Bytes.toBytes(words[3]), qualifier = HEX.parseHex(words[4]);
      switch (words[0]) {
        case "remove" -> table.delete(new Delete(row).addColumns(family, qualifier));
        case "plant" -> table.put(new Put(row).addColumn(family, qualifier, 1000, HEX.parseHex(words[5])));
        default -> {
          byte[] value = table.get(new Get(row).addColumn(family, qualifier)).value();
          value[value.length / 2] ^= 1;
          table.put(new Put(row).addColumn(family, qualifier, value));
        }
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
