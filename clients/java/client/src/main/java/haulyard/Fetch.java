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
public final class Fetch extends JobService<CreateJobRequest, WatchJobResponse, Job> {
  private final FetchServiceBlockingStub stub;

  Fetch(Connection connection) {
    super(connection, WatchJobResponse::getJob, Job::getInfo);
    this.stub = FetchServiceGrpc.newBlockingStub(connection.channel);
  }

  /** The generated stub, for every other call. */
  public FetchServiceBlockingStub stub() {
    return stub;
  }

  @Override
  Job createJob(CreateJobRequest request) {
    return stub.createJob(request).getJob();
  }

  @Override
  Call<?, WatchJobResponse> watchJob(String id) {
    WatchJobRequest request = WatchJobRequest.newBuilder().setId(id).build();
    return Call.of(connection, FetchServiceGrpc.getWatchJobMethod(), request);
  }

  @Override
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
