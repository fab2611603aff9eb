package haulyard;

import java.util.List;
import java.util.Queue;
import java.util.function.Function;

/** The items of a list, page after page. */
final class Pages<P, T> extends Cursor<T> {
  private final Connection connection;
  private final Function<String, P> pageAt;
  private final Function<P, List<T>> itemsOf;
  private final Function<P, String> tokenOf;
  private String token = "";

  Pages(
      Connection connection,
      Function<String, P> pageAt,
      Function<P, List<T>> itemsOf,
      Function<P, String> tokenOf) {
    this.connection = connection;
    this.pageAt = pageAt;
    this.itemsOf = itemsOf;
    this.tokenOf = tokenOf;
  }

  @Override
  boolean fill(Queue<T> items) {
    P page = connection.patiently(() -> pageAt.apply(token));
    items.addAll(itemsOf.apply(page));
    token = tokenOf.apply(page);
    return token.isEmpty();
  }
}
