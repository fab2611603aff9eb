package haulyard;

import haulyard.common.v1.JobInfo;
import haulyard.common.v1.JobState;
import java.util.Queue;
import java.util.function.Function;
import java.util.function.Supplier;

/** Views of a job of either service, up to the first in which it is no longer running. */
final class JobWatch<R, J> extends Reattaching<R, J> {
  private final Supplier<Call<?, R>> watch;
  private final Function<R, J> jobOf;
  private final Function<J, JobInfo> infoOf;

  JobWatch(
      Connection connection,
      Supplier<Call<?, R>> watch,
      Function<R, J> jobOf,
      Function<J, JobInfo> infoOf) {
    super(connection);
    this.watch = watch;
    this.jobOf = jobOf;
    this.infoOf = infoOf;
  }

  static <J> J last(Cursor<J> views) {
    return views.stream().reduce((earlier, later) -> later).orElseThrow();
  }

  @Override
  Call<?, R> attach() {
    return watch.get();
  }

  @Override
  boolean take(R reply, Queue<J> views) {
    J job = jobOf.apply(reply);
    views.add(job);
    return infoOf.apply(job).getState() != JobState.JOB_STATE_RUNNING;
  }
}
