package haulyard.hive;

import java.io.File;
import java.io.FileInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.lang.reflect.InvocationTargetException;
import java.util.Optional;
import java.util.Set;
import java.util.TreeSet;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hive.ql.exec.MapredContext;
import org.apache.hadoop.hive.ql.metadata.HiveException;
import org.apache.hadoop.hive.ql.session.SessionState;

/**
 * Finds the snapshot. A source is a URL, a local path, or the bare name of a file given to ADD
 * FILE, and is looked for in exactly one place, so that a stray file never answers instead.
 */
final class Source {
  private static final String SETTING = "haulyard.ip.snapshot";
  private static final String DEFAULT = "ip.snapshot";

  private Source() {}

  /** What the session that is planning a query has SET. */
  static String configured() {
    String source = sparkSetting().orElseGet(() -> hiveSetting().orElse("")).trim();
    // SET takes quotes as part of the value.
    source = source.replaceFirst("^(['\"])(.*)\\1$", "$2");
    return source.isEmpty() ? DEFAULT : source;
  }

  static Table load(String source) throws HiveException {
    try (InputStream file = open(source)) {
      return Snapshot.read(file);
    } catch (IOException | IllegalArgumentException cause) {
      String message = "cannot read the IP snapshot " + source + ": " + cause.getMessage();
      throw new HiveException(message, cause);
    }
  }

  private static InputStream open(String source) throws IOException {
    if (source.matches("[a-zA-Z][a-zA-Z0-9+.-]+:/.*")) {
      Path url = new Path(source);
      // The file system is shared with the engine, so it stays open.
      return url.getFileSystem(hadoopConfiguration()).open(url);
    }
    File file = source.contains("/") ? new File(source) : added(source);
    if (file == null || !file.exists()) {
      throw new IOException(
          "there is no such file here; give it to ADD FILE, or SET "
              + SETTING
              + " to an added file's name, or to a URL or path that every worker can read");
    }
    return new FileInputStream(file);
  }

  /** Where the engine has put the added file of this name. */
  private static File added(String name) throws IOException {
    Optional<Object> sparkPath = sparkFile(name);
    if (sparkPath.isPresent()) {
      return new File((String) sparkPath.get());
    }
    SessionState session = SessionState.get();
    if (session == null) {
      return new File(name); // A task finds added files in its working directory.
    }
    Set<String> paths = new TreeSet<>();
    Set<String> resources = session.list_resource(SessionState.ResourceType.FILE, null);
    if (resources != null) {
      resources.stream().map(Path::new).forEach(path -> paths.add(path.toUri().getPath()));
    }
    paths.removeIf(path -> !new File(path).getName().equals(name));
    if (paths.size() > 1) {
      throw new IOException(
          "several added files have that name; DELETE FILE all but one of " + paths);
    }
    if (paths.isEmpty()) {
      return MapredContext.get() == null ? null : new File(name);
    }
    return new File(paths.iterator().next());
  }

  private static Configuration hadoopConfiguration() {
    if (MapredContext.get() != null) {
      return MapredContext.get().getJobConf();
    }
    return SessionState.get() == null ? new Configuration() : SessionState.get().getConf();
  }

  private static Optional<String> hiveSetting() {
    return Optional.ofNullable(SessionState.get()).map(session -> session.getConf().get(SETTING));
  }

  // The jar must load where there is no Spark, so Spark is reached by reflection.

  private static Optional<String> sparkSetting() {
    try {
      Class<?> type = Class.forName("org.apache.spark.sql.internal.SQLConf");
      Object settings = type.getMethod("get").invoke(null);
      return Optional.ofNullable(
          (String)
              type.getMethod("getConfString", String.class, String.class)
                  .invoke(settings, SETTING, null));
    } catch (ClassNotFoundException noSpark) {
      return Optional.empty();
    } catch (ReflectiveOperationException cause) {
      throw new IllegalStateException("cannot ask this version of Spark for " + SETTING, cause);
    }
  }

  private static Optional<Object> sparkFile(String name) throws IOException {
    try {
      Class<?> type = Class.forName("org.apache.spark.SparkFiles");
      return Optional.of(type.getMethod("get", String.class).invoke(null, name));
    } catch (ClassNotFoundException | InvocationTargetException noSparkRunning) {
      return Optional.empty();
    } catch (ReflectiveOperationException cause) {
      throw new IOException("cannot ask this version of Spark for its added files", cause);
    }
  }
}
