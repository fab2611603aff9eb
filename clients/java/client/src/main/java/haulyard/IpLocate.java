package haulyard;

import com.google.common.base.CharMatcher;
import com.google.protobuf.ByteString;
import haulyard.iplocate.v1.DictionaryPart;
import haulyard.iplocate.v1.IpLocateServiceGrpc;
import haulyard.iplocate.v1.IpLocateServiceGrpc.IpLocateServiceBlockingStub;
import haulyard.iplocate.v1.LocatePackedRequest;
import haulyard.iplocate.v1.LocatePackedResponse;
import haulyard.iplocate.v1.LocateRequest;
import haulyard.iplocate.v1.LocateResponse;
import haulyard.iplocate.v1.Location;
import haulyard.iplocate.v1.Status;
import java.nio.ByteOrder;
import java.nio.IntBuffer;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.Queue;

/** IpLocate: where addresses are. An invalid address is an answer, never an error. */
public final class IpLocate {
  /** Every line takes a character or more, so this also keeps to the server's limit of lines. */
  private static final int BATCH_CHARS = 1 << 18;

  private static final int LONGEST_ADDRESS = 64;

  /** Unicode's White_Space, which is what the service ignores. {@code strip} has another set. */
  private static final CharMatcher SPACE = CharMatcher.whitespace();

  private static final int FIRST_ID = 2;

  private final Connection connection;
  private final IpLocateServiceBlockingStub stub;

  /** Kept between calls, so that the server sends one only when its table changes. */
  private volatile Dictionary latest = new Dictionary("");

  IpLocate(Connection connection) {
    this.connection = connection;
    this.stub = IpLocateServiceGrpc.newBlockingStub(connection.channel);
  }

  /** The generated stub, for every other call. */
  public IpLocateServiceBlockingStub stub() {
    return stub;
  }

  public LocateResponse locate(String address) {
    LocateRequest request = LocateRequest.newBuilder().setIp(address).build();
    return connection.patiently(() -> stub.locate(request));
  }

  /**
   * An answer for each of any number of addresses, in order, in constant memory. Null is an invalid
   * address. The answers are shared between addresses, so their {@code ip} is empty.
   */
  public Cursor<LocateResponse> locateAll(Iterable<String> addresses) {
    Iterator<String> rest = addresses.iterator();
    return new Cursor<>() {
      @Override
      boolean fill(Queue<LocateResponse> answers) {
        ByteString lines = nextLines(rest);
        connection.patiently(() -> answers.addAll(locateLines(lines)));
        return !rest.hasNext();
      }
    };
  }

  private static ByteString nextLines(Iterator<String> addresses) {
    StringBuilder lines = new StringBuilder();
    while (lines.length() < BATCH_CHARS && addresses.hasNext()) {
      String address = addresses.next();
      String bare = address == null ? "" : SPACE.trimFrom(address);
      if (bare.length() <= LONGEST_ADDRESS && bare.indexOf('\n') < 0) {
        lines.append(bare);
      }
      lines.append('\n');
    }
    return ByteString.copyFromUtf8(lines.toString());
  }

  private List<LocateResponse> locateLines(ByteString lines) {
    Dictionary dictionary = latest;
    LocatePackedRequest request =
        LocatePackedRequest.newBuilder()
            .setLines(lines)
            .setKnownVersion(dictionary.version)
            .build();
    try (Call<?, LocatePackedResponse> call =
        Call.of(connection, IpLocateServiceGrpc.getLocatePackedMethod(), request)) {
      LocatePackedResponse reply = call.receive();
      for (; !reply.hasIds(); reply = call.receive()) {
        DictionaryPart part = reply.getDictionary();
        if (part.getFirstId() == FIRST_ID) {
          dictionary = new Dictionary(part.getVersion());
        }
        part.getLocationsList().forEach(dictionary::add);
      }
      call.receive(); // The last message. Without it the server would count a cancelled call.
      latest = dictionary;
      return dictionary.answers(reply.getIds());
    }
  }

  /** The answer for each id of one table. It does not change once it is shared. */
  private static final class Dictionary {
    final String version;
    private final List<LocateResponse> byId = new ArrayList<>();

    Dictionary(String version) {
      this.version = version;
      byId.add(LocateResponse.newBuilder().setStatus(Status.STATUS_NOT_FOUND).build());
      byId.add(LocateResponse.newBuilder().setStatus(Status.STATUS_INVALID).build());
    }

    void add(Location location) {
      byId.add(
          LocateResponse.newBuilder()
              .setStatus(Status.STATUS_FOUND)
              .setCountry(location.getCountry())
              .setProvince(location.getProvince())
              .setCity(location.getCity())
              .setIdc(location.getIdc())
              .build());
    }

    List<LocateResponse> answers(ByteString packed) {
      IntBuffer ids = packed.asReadOnlyByteBuffer().order(ByteOrder.LITTLE_ENDIAN).asIntBuffer();
      List<LocateResponse> answers = new ArrayList<>(ids.remaining());
      while (ids.hasRemaining()) {
        answers.add(byId.get(ids.get()));
      }
      return answers;
    }
  }
}
