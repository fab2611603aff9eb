package haulyard;

import haulyard.kvsweep.v1.CreateJobRequest;
import haulyard.kvsweep.v1.Job;
import haulyard.kvsweep.v1.KeyResult;
import haulyard.kvsweep.v1.KvSweepServiceGrpc;
import haulyard.kvsweep.v1.KvSweepServiceGrpc.KvSweepServiceBlockingStub;
import haulyard.kvsweep.v1.ListJobsRequest;
import haulyard.kvsweep.v1.ListJobsResponse;
import haulyard.kvsweep.v1.UploadKeysRequest;
import haulyard.kvsweep.v1.UploadKeysResponse;
import haulyard.kvsweep.v1.WatchJobRequest;
import haulyard.kvsweep.v1.WatchJobResponse;

/** KvSweep: jobs that read keys from Redis, and their results. */
public final class KvSweep extends JobService<CreateJobRequest, WatchJobResponse, Job> {
  private static final int KEY_BATCH_CHARS = 256 << 10;

  private final KvSweepServiceBlockingStub stub;

  KvSweep(Connection connection) {
    super(connection, WatchJobResponse::getJob, Job::getInfo);
    this.stub = KvSweepServiceGrpc.newBlockingStub(connection.channel);
  }

  /** The generated stub, for every other call. */
  public KvSweepServiceBlockingStub stub() {
    return stub;
  }

  @Override
  Job createJob(CreateJobRequest request) {
    return stub.createJob(request).getJob();
  }

  @Override
  Call<?, WatchJobResponse> watchJob(String id) {
    WatchJobRequest request = WatchJobRequest.newBuilder().setId(id).build();
    return Call.of(connection, KvSweepServiceGrpc.getWatchJobMethod(), request);
  }

  @Override
  public Cursor<Job> jobs() {
    return new Pages<>(
        connection,
        token -> stub.listJobs(ListJobsRequest.newBuilder().setPageToken(token).build()),
        ListJobsResponse::getJobsList,
        ListJobsResponse::getNextPageToken);
  }

  /** Starts a job on any number of keys. If going through them throws, no job is made. */
  public Job upload(CreateJobRequest request, Iterable<String> keys) {
    try (Call<UploadKeysRequest, UploadKeysResponse> call =
        new Call<>(connection, KvSweepServiceGrpc.getUploadKeysMethod())) {
      UploadKeysRequest.Builder batch = UploadKeysRequest.newBuilder().setCreate(request);
      int chars = 0;
      for (String key : keys) {
        batch.addKeys(key);
        chars += key.length() + 2;
        if (chars >= KEY_BATCH_CHARS) {
          call.send(batch.build());
          batch.clear();
          chars = 0;
        }
      }
      call.sendLast(batch.setFinish(true).build());
      return call.receive().getJob();
    }
  }

  /**
   * One whole result for each key, exactly once, as they come, through a restart of the server. If
   * the job fails or is stopped, the cursor throws after the results that it has.
   */
  public Cursor<KeyResult> results(String id) {
    return new SweepResults(connection, id);
  }
}
