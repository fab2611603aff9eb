import java.io.BufferedReader;
import java.io.File;
import java.io.InputStreamReader;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.server.datanode.DataNode;
import org.apache.hadoop.hdfs.server.namenode.NameNode;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;

/**
 * A NameNode and a DataNode. Each line of input, "LOCAL REMOTE", uploads a file with Hadoop's own
 * client, and is answered once that is done.
 */
public class Hdfs {
  public static void main(String[] args) throws Exception {
    Configuration conf = new HdfsConfiguration();
    conf.set("fs.defaultFS", "hdfs://127.0.0.1:" + args[0]);
    conf.set("hadoop.tmp.dir", new File("hadoop").getAbsolutePath());
    conf.set("dfs.replication", "1");
    conf.set("dfs.blocksize", "1m");
    conf.set("dfs.datanode.hostname", "localhost");
    for (String server :
        new String[] {"namenode.http-address", "datanode.address", "datanode.ipc.address", "datanode.http.address"}) {
      conf.set("dfs." + server, "127.0.0.1:0");
    }
    // The web servers insist on their pages' directories, even if empty.
    new File("webapps/hdfs").mkdirs();
    new File("webapps/datanode").mkdirs();
    DefaultMetricsSystem.setMiniClusterMode(true);
    NameNode.format(conf);
    NameNode.createNameNode(new String[0], conf);
    DataNode.createDataNode(new String[0], conf);
    DistributedFileSystem files = (DistributedFileSystem) FileSystem.get(conf);
    while (files.getStatus().getRemaining() == 0) {
      Thread.sleep(50);
    }

    BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = input.readLine()) != null; ) {
      String[] paths = line.split(" ", 2);
      files.copyFromLocalFile(false, true, new Path(paths[0]), new Path(paths[1]));
      System.out.println("uploaded");
    }
    System.exit(0);
  }
}
