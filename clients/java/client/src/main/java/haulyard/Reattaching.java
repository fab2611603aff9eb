package haulyard;

import java.util.Queue;

/** The items of a reply stream that is called again, from where it was, whenever it breaks. */
abstract class Reattaching<R, T> extends Cursor<T> {
  private final Connection connection;
  private Call<?, R> call;

  Reattaching(Connection connection) {
    this.connection = connection;
  }

  /** Calls for what has not been handed out yet. */
  abstract Call<?, R> attach();

  /** Adds a reply's items, and returns whether it is the last. */
  abstract boolean take(R reply, Queue<T> items);

  @Override
  final boolean fill(Queue<T> items) {
    return take(connection.patiently(this::receive), items);
  }

  private R receive() {
    try {
      if (call == null) {
        call = attach();
      }
      return call.receive();
    } catch (HaulyardException failure) {
      detach();
      throw failure;
    }
  }

  @Override
  public final void close() {
    super.close();
    detach();
  }

  private void detach() {
    if (call != null) {
      call.close();
      call = null;
    }
  }
}
