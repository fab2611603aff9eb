package haulyard;

import com.google.common.base.Throwables;
import java.util.ArrayDeque;
import java.util.Iterator;
import java.util.NoSuchElementException;
import java.util.Queue;
import java.util.Spliterator;
import java.util.Spliterators;
import java.util.stream.Stream;
import java.util.stream.StreamSupport;

/**
 * Items that come from the server as they are asked for, to be gone through once, by one thread. It
 * ends only when all have come. Otherwise it throws a {@link HaulyardException}, or what its source
 * threw, and throws the same from then on. Close it to stop early.
 */
public abstract class Cursor<T> implements Iterable<T>, AutoCloseable {
  private final Queue<T> ready = new ArrayDeque<>();
  private boolean ended;
  private boolean taken;
  private Throwable failure;

  Cursor() {}

  /** Adds the next items, if any have come, and returns whether they are the last. */
  abstract boolean fill(Queue<T> items);

  @Override
  public final Iterator<T> iterator() {
    if (taken) {
      throw new IllegalStateException("a cursor can be gone through only once");
    }
    taken = true;
    return new Iterator<>() {
      @Override
      public boolean hasNext() {
        return awaitItem();
      }

      @Override
      public T next() {
        if (!awaitItem()) {
          throw new NoSuchElementException();
        }
        return ready.remove();
      }
    };
  }

  /** The same items as a stream, whose {@code close} closes the cursor. */
  public final Stream<T> stream() {
    Spliterator<T> items = Spliterators.spliteratorUnknownSize(iterator(), Spliterator.ORDERED);
    return StreamSupport.stream(items, false).onClose(this::close);
  }

  @Override
  public void close() {
    ended = true;
  }

  private boolean awaitItem() {
    while (ready.isEmpty() && !ended) {
      try {
        if (fill(ready)) {
          close();
        }
      } catch (Throwable thrown) {
        failure = thrown;
        close();
      }
    }
    if (ready.isEmpty() && failure != null) {
      Throwables.throwIfUnchecked(failure);
      throw new IllegalStateException(failure); // Other JVM languages can throw checked ones.
    }
    return !ready.isEmpty();
  }
}
