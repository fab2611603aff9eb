package haulyard.hive;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.apache.hadoop.hive.serde2.objectinspector.primitive.PrimitiveObjectInspectorFactory.writableStringObjectInspector;

import org.apache.hadoop.hive.ql.exec.Description;
import org.apache.hadoop.hive.ql.exec.UDFArgumentException;
import org.apache.hadoop.hive.ql.exec.UDFArgumentLengthException;
import org.apache.hadoop.hive.ql.exec.UDFArgumentTypeException;
import org.apache.hadoop.hive.ql.metadata.HiveException;
import org.apache.hadoop.hive.ql.udf.generic.GenericUDF;
import org.apache.hadoop.hive.serde2.objectinspector.ConstantObjectInspector;
import org.apache.hadoop.hive.serde2.objectinspector.ObjectInspector;
import org.apache.hadoop.hive.serde2.objectinspector.ObjectInspectorConverters;
import org.apache.hadoop.hive.serde2.objectinspector.ObjectInspectorConverters.Converter;
import org.apache.hadoop.io.Text;

/** {@code get_ip_location_new(ip, selector[, miss])}, for Hive and Spark SQL. */
@Description(
    name = "get_ip_location_new",
    value = "_FUNC_(ip, selector[, miss]) - The 'IDC', 'REGION', 'CITY' or 'COUNTRY' of an address",
    extended =
        "Gives NULL for a NULL or invalid address, and miss ('Other IDC' by default) for one that"
            + " the table lacks. The table is the added file ip.snapshot, or the one that"
            + " haulyard.ip.snapshot is SET to.\n"
            + "Example:\n  > SELECT _FUNC_('1.0.1.1', 'CITY');")
public final class GetIpLocation extends GenericUDF {
  private static final String NAME = "get_ip_location_new";
  private static final Text DEFAULT_MISS = new Text("Other IDC");
  private static final int IP = 0;
  private static final int SELECTOR = 1;
  private static final int MISS = 2;

  /**
   * Set where the query is planned. Tasks cannot see the session's settings, but both engines send
   * them this object, with its fields that are not transient.
   */
  private String source;

  private transient Converter[] converters;

  /** Null if the selector differs from row to row. */
  private transient Selector constantSelector;

  private transient Table table;

  @Override
  public ObjectInspector initialize(ObjectInspector[] arguments) throws UDFArgumentException {
    if (arguments.length < 2 || arguments.length > 3) {
      throw new UDFArgumentLengthException(
          NAME + " takes an address, a selector and, optionally, what to give for a miss");
    }
    converters = new Converter[arguments.length];
    for (int index = 0; index < arguments.length; index++) {
      String type = arguments[index].getTypeName();
      if (!type.matches("string|void|(var)?char\\(.*")) {
        throw new UDFArgumentTypeException(
            index, "argument " + (index + 1) + " of " + NAME + " must be a string, not " + type);
      }
      converters[index] =
          ObjectInspectorConverters.getConverter(arguments[index], writableStringObjectInspector);
    }
    constantSelector = null;
    if (arguments[SELECTOR] instanceof ConstantObjectInspector) {
      ConstantObjectInspector constant = (ConstantObjectInspector) arguments[SELECTOR];
      constantSelector = Selector.parse(constant.getWritableConstantValue());
    }
    if (source == null) {
      source = Source.configured();
    }
    return writableStringObjectInspector;
  }

  @Override
  public Object evaluate(DeferredObject[] arguments) throws HiveException {
    // Spark never calls configure(), so this is the first moment that a task is sure to reach.
    if (table == null) {
      table = Source.load(source);
    }
    Selector selector = constantSelector;
    if (selector == null) {
      Text given = text(SELECTOR, arguments[SELECTOR].get());
      if (given == null) {
        return null;
      }
      selector = Selector.parse(given);
    }
    int id = locate(arguments[IP].get());
    if (id == Table.NOT_FOUND) {
      return arguments.length > MISS ? text(MISS, arguments[MISS].get()) : DEFAULT_MISS;
    }
    return table.names(selector)[id];
  }

  private int locate(Object ip) {
    if (ip instanceof String) {
      // Spark passes these, and Text's own encoder is slower than the whole look-up.
      byte[] bytes = ((String) ip).getBytes(UTF_8);
      return table.locate(bytes, bytes.length);
    }
    Text text = text(IP, ip);
    return text == null ? Table.INVALID : table.locate(text.getBytes(), text.getLength());
  }

  /** Goes by the value's class first: Spark may use one instance for several copies of a call. */
  private Text text(int argument, Object value) {
    if (value == null || value instanceof Text) {
      return (Text) value;
    }
    return value instanceof String
        ? new Text((String) value)
        : (Text) converters[argument].convert(value);
  }

  /**
   * Anything but null stops a planner from evaluating a call on constants. The array is empty
   * because Hive would ADD FILE whatever it names, a second time, for each call.
   */
  @Override
  public String[] getRequiredFiles() {
    return new String[0];
  }

  @Override
  public void copyToNewInstance(Object copy) throws UDFArgumentException {
    super.copyToNewInstance(copy);
    ((GetIpLocation) copy).source = source;
  }

  @Override
  public String getDisplayString(String[] children) {
    return getStandardDisplayString(NAME, children);
  }
}
