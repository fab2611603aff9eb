package haulyard.hive;

import java.util.Locale;
import org.apache.hadoop.hive.ql.exec.UDFArgumentException;

/** The names that a location has, in the order that a snapshot stores them. */
enum Selector {
  COUNTRY,
  REGION,
  CITY,
  IDC;

  static Selector parse(Object text) throws UDFArgumentException {
    try {
      return valueOf(String.valueOf(text).trim().toUpperCase(Locale.ROOT));
    } catch (IllegalArgumentException unknown) {
      String given = text == null ? "NULL" : "'" + text + "'";
      throw new UDFArgumentException(
          "the selector must be 'IDC', 'REGION', 'CITY' or 'COUNTRY', not " + given);
    }
  }
}
