package scenario;

import static haulyard.common.v1.ErrorReason.ERROR_REASON_JOB_NOT_FOUND;
import static haulyard.common.v1.JobState.JOB_STATE_RUNNING;
import static haulyard.common.v1.JobState.JOB_STATE_SUCCEEDED;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.google.protobuf.Duration;
import haulyard.Cursor;
import haulyard.fetch.v1.CreateJobRequest;
import haulyard.fetch.v1.FileRecord;
import haulyard.fetch.v1.Job;
import haulyard.fetch.v1.ListFilesRequest;
import haulyard.fetch.v1.Options;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Iterator;
import java.util.List;
import java.util.stream.Collectors;
import org.junit.jupiter.api.Test;

class FetchTest extends Scenario {
  private String start(String directory, int bandwidth) {
    Options.Builder options =
        Options.newBuilder().setBandwidth(bandwidth).setSettle(Duration.getDefaultInstance());
    CreateJobRequest request =
        CreateJobRequest.newBuilder()
            .setUrl(env("YARD_FTP") + "/" + directory + "/")
            .setDestination("java/" + directory)
            .setOptions(options)
            .build();
    return yard.fetch().start(request).getInfo().getId();
  }

  @Test
  void fetchesADirectoryAndListsItsJournal() throws Exception {
    String id = start("logs", 0);
    List<FileRecord> records = yard.fetch().watchFiles(id, 0).stream().collect(Collectors.toList());
    assertEquals(25, records.size());
    assertEquals(JOB_STATE_SUCCEEDED, yard.fetch().await(id).getInfo().getState());
    assertEquals("line 7\n", Files.readString(Path.of(env("YARD_FILES"), "java/logs/7.log")));

    ListFilesRequest byTens = ListFilesRequest.newBuilder().setJobId(id).setPageSize(10).build();
    assertEquals(records, yard.fetch().files(byTens).stream().collect(Collectors.toList()));
    assertEquals(5, yard.fetch().watchFiles(id, records.get(19).getCursor()).stream().count());
    assertTrue(yard.fetch().jobs().stream().anyMatch(job -> job.getInfo().getId().equals(id)));
  }

  @Test
  void watchOutlivesACrash() throws Exception {
    try (Cursor<Job> watch = yard.fetch().watch(start("slow", 700_000))) {
      Iterator<Job> views = watch.iterator();
      Job job = views.next();
      assertEquals(JOB_STATE_RUNNING, job.getInfo().getState());
      crashServer();
      while (views.hasNext()) {
        job = views.next();
      }
      assertEquals(JOB_STATE_SUCCEEDED, job.getInfo().getState());
    }
    assertEquals(2 << 20, Files.size(Path.of(env("YARD_FILES"), "java/slow/large.bin")));
  }

  @Test
  void watchOfAnUnknownJobFails() {
    assertFails(ERROR_REASON_JOB_NOT_FOUND, () -> yard.fetch().await("java-none"));
  }
}
