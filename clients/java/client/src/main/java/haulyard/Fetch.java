package haulyard;

import haulyard.fetch.v1.CreateJobRequest;
import haulyard.fetch.v1.FetchServiceGrpc;
import haulyard.fetch.v1.FetchServiceGrpc.FetchServiceBlockingStub;
import haulyard.fetch.v1.FileRecord;
import haulyard.fetch.v1.Job;
import haulyard.fetch.v1.ListFilesRequest;
import haulyard.fetch.v1.ListFilesResponse;
import haulyard.fetch.v1.ListJobsRequest;
import haulyard.fetch.v1.ListJobsResponse;
import haulyard.fetch.v1.WatchFilesRequest;
import haulyard.fetch.v1.WatchFilesResponse;
import haulyard.fetch.v1.WatchJobRequest;
import haulyard.fetch.v1.WatchJobResponse;
import java.util.Queue;

/** Fetch: jobs that move files from an FTP host, and their journals. */
public final class Fetch {
  private final Connection connection;
  private final FetchServiceBlockingStub stub;

  Fetch(Connection connection) {
    this.connection = connection;
    this.stub = FetchServiceGrpc.newBlockingStub(connection.channel);
  }

  /** The generated stub, for every other call. */
  public FetchServiceBlockingStub stub() {
    return stub;
  }

  /** Starts a job, which carries on without its caller. */
  public Job start(CreateJobRequest request) {
    return Connection.once(() -> stub.createJob(request)).getJob();
  }

  /** The job as it changes, through a restart of the server, until it is no longer running. */
  public Cursor<Job> watch(String id) {
    WatchJobRequest request = WatchJobRequest.newBuilder().setId(id).build();
    return new JobWatch<>(
        connection,
        () -> Call.of(connection, FetchServiceGrpc.getWatchJobMethod(), request),
        WatchJobResponse::getJob,
        Job::getInfo);
  }

  /** Returns the job once it is no longer running. Its state says whether it succeeded. */
  public Job await(String id) {
    return JobWatch.last(watch(id));
  }

  /** Every job, in the order of their ids. */
  public Cursor<Job> jobs() {
    return new Pages<>(
        connection,
        token -> stub.listJobs(ListJobsRequest.newBuilder().setPageToken(token).build()),
        ListJobsResponse::getJobsList,
        ListJobsResponse::getNextPageToken);
  }

  /** Every record of the journal that matches. The request's page token is ignored. */
  public Cursor<FileRecord> files(ListFilesRequest request) {
    return new Pages<>(
        connection,
        token -> stub.listFiles(request.toBuilder().setPageToken(token).build()),
        ListFilesResponse::getFilesList,
        ListFilesResponse::getNextPageToken);
  }

  /**
   * A job's records, each once, as they are made, until the job is no longer running.
   *
   * @param after the cursor of the last record dealt with, or 0 for the oldest one kept
   */
  public Cursor<FileRecord> watchFiles(String id, long after) {
    WatchFilesRequest.Builder rest = WatchFilesRequest.newBuilder().setJobId(id).setCursor(after);
    return new Reattaching<WatchFilesResponse, FileRecord>(connection) {
      @Override
      Call<?, WatchFilesResponse> attach() {
        return Call.of(connection, FetchServiceGrpc.getWatchFilesMethod(), rest.build());
      }

      @Override
      boolean take(WatchFilesResponse reply, Queue<FileRecord> records) {
        for (FileRecord record : reply.getFilesList()) {
          records.add(record);
          rest.setCursor(record.getCursor());
        }
        return reply.getDone();
      }
    };
  }
}
