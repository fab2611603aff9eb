package haulyard;

import haulyard.common.v1.JobInfo;
import haulyard.common.v1.JobState;
import java.util.Queue;
import java.util.function.Function;

/**
 * What Fetch and KvSweep have in common, though each has its own messages.
 *
 * @param <Q> the request that creates a job
 * @param <R> a reply to a watch
 * @param <J> a job
 */
public abstract class JobService<Q, R, J> {
  final Connection connection;
  private final Function<R, J> jobOf;
  private final Function<J, JobInfo> infoOf;

  JobService(Connection connection, Function<R, J> jobOf, Function<J, JobInfo> infoOf) {
    this.connection = connection;
    this.jobOf = jobOf;
    this.infoOf = infoOf;
  }

  abstract J createJob(Q request);

  abstract Call<?, R> watchJob(String id);

  /** Every job, in the order of their ids. */
  public abstract Cursor<J> jobs();

  /** Starts a job, which carries on without its caller. */
  public final J start(Q request) {
    return Connection.once(() -> createJob(request));
  }

  /** The job as it changes, through a restart of the server, until it is no longer running. */
  public final Cursor<J> watch(String id) {
    return new Reattaching<R, J>(connection) {
      @Override
      Call<?, R> attach() {
        return watchJob(id);
      }

      @Override
      boolean take(R reply, Queue<J> views) {
        J job = jobOf.apply(reply);
        views.add(job);
        return infoOf.apply(job).getState() != JobState.JOB_STATE_RUNNING;
      }
    };
  }

  /** Returns the job once it is no longer running. Its state says whether it succeeded. */
  public final J await(String id) {
    return watch(id).stream().reduce((earlier, later) -> later).orElseThrow();
  }
}
