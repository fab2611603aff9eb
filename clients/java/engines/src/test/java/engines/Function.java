package engines;

import static org.apache.hadoop.hive.serde2.objectinspector.primitive.PrimitiveObjectInspectorFactory.getPrimitiveWritableConstantObjectInspector;
import static org.apache.hadoop.hive.serde2.objectinspector.primitive.PrimitiveObjectInspectorFactory.writableStringObjectInspector;

import java.lang.reflect.Field;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Path;
import org.apache.hadoop.hive.ql.metadata.HiveException;
import org.apache.hadoop.hive.ql.udf.generic.GenericUDF;
import org.apache.hadoop.hive.serde2.objectinspector.ObjectInspector;
import org.apache.hadoop.hive.serde2.typeinfo.TypeInfoFactory;
import org.apache.hadoop.io.Text;

/** One call of the function with a constant selector, as a task receives it from the planner. */
final class Function implements GenericUDF.DeferredObject {
  private final GenericUDF udf;
  private final GenericUDF.DeferredObject[] arguments;
  private Object address;

  Function(ClassLoader jar, Path snapshot, String selector) throws Exception {
    udf = jar.loadClass(Fixtures.CLASS).asSubclass(GenericUDF.class).getConstructor().newInstance();
    Field source = udf.getClass().getDeclaredField("source");
    source.setAccessible(true);
    source.set(udf, snapshot.toString());
    Text constant = new Text(selector);
    udf.initializeAndFoldConstants(
        new ObjectInspector[] {
          writableStringObjectInspector,
          getPrimitiveWritableConstantObjectInspector(TypeInfoFactory.stringTypeInfo, constant)
        });
    arguments = new GenericUDF.DeferredObject[] {this, new GenericUDF.DeferredJavaObject(constant)};
  }

  /** Each loader has its own cache of tables, as another JVM would. */
  static URLClassLoader loadJar() throws Exception {
    return new URLClassLoader(new URL[] {Fixtures.jar().toUri().toURL()});
  }

  /** Takes a Text, as Hive passes, or a String, as Spark does. */
  Text evaluate(Object address) throws HiveException {
    this.address = address;
    return (Text) udf.evaluate(arguments);
  }

  @Override
  public void prepare(int version) {}

  @Override
  public Object get() {
    return address;
  }
}
