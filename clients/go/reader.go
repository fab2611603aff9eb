package haulyard

import (
	"context"
	"io"
	"io/fs"
	"math"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"haulyard/gen/chunkstorev1"
	"haulyard/gen/commonv1"
)

// recheckBytes is within the 4,000,000 that Get returns.
const recheckBytes = 3 << 20

var errAltered = &Error{
	codes.DataLoss,
	commonv1.ErrorReason_ERROR_REASON_DATA_DAMAGED,
	"the data that arrived does not match the server's checksum",
}

// Reader reads one generation of an object, across broken connections. It hands over its last
// bytes only once all have matched the server's checksum.
type Reader struct {
	// Object describes the whole object, even if only a range is being read.
	Object *chunkstorev1.Object

	ctx    context.Context
	cancel context.CancelFunc
	client *Client
	name   Name
	call   grpc.ServerStreamingClient[chunkstorev1.ReadResponse]
	// What is still to be received.
	offset, length uint64
	// The object's checksum covers every call. A range has one for each.
	whole bool
	// What is handed over and not checked, and how much of that has come again.
	received, rechecked position
	unread              []byte
	err                 error
}

// Open opens an object for reading.
func (c *Client) Open(ctx context.Context, name Name) (*Reader, error) {
	return c.OpenRange(ctx, name, 0, math.MaxUint64)
}

// OpenRange opens at most length bytes of an object, from offset on.
func (c *Client) OpenRange(ctx context.Context, name Name, offset, length uint64) (*Reader, error) {
	r := &Reader{client: c, name: name, offset: offset, length: length}
	r.ctx, r.cancel = context.WithCancel(ctx)
	object, err := retrying(r.ctx, c.retry(), r.connect)
	if err != nil {
		r.cancel()
		return nil, err
	}
	r.Object, r.length = object, min(length, object.GetSize()-offset)
	r.whole = r.length == object.GetSize()
	return r, nil
}

func (r *Reader) Read(p []byte) (int, error) {
	if err := r.fill(); err != nil {
		return 0, err
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

// WriteTo saves [io.Copy] a copy.
func (r *Reader) WriteTo(w io.Writer) (written int64, _ error) {
	for {
		if err := r.fill(); err == io.EOF {
			return written, nil
		} else if err != nil {
			return written, err
		}
		n, err := w.Write(r.unread)
		r.unread, written = r.unread[n:], written+int64(n)
		if err != nil {
			return written, err
		}
	}
}

// Close ends the call, if it has not ended.
func (r *Reader) Close() error {
	r.cancel()
	r.unread, r.err = nil, fs.ErrClosed
	return nil
}

func (r *Reader) fill() error {
	for len(r.unread) == 0 {
		if r.err != nil {
			r.cancel()
			return r.err
		}
		r.unread, r.err = retrying(r.ctx, r.client.retry(), r.next)
		if r.err == nil && r.length == 0 {
			r.err = io.EOF
		}
	}
	return nil
}

func (r *Reader) connect() (*chunkstorev1.Object, error) {
	call, err := r.client.ChunkStore.Read(r.ctx, &chunkstorev1.ReadRequest{
		KeyRaw: []byte(r.name.Key), Table: r.name.Table, Family: r.name.Family,
		Offset: r.offset, Length: new(r.length), IfGeneration: r.Object.GetGeneration(),
	})
	if err != nil {
		return nil, err
	}
	first, err := call.Recv()
	if err != nil {
		return nil, expectingMore(err)
	}
	r.call = call
	return first.GetObject(), nil
}

// resume takes one step towards a new call.
func (r *Reader) resume() (err error) {
	if r.whole || r.received.offset == 0 {
		_, err = r.connect()
	} else {
		err = r.recheck()
	}
	switch ReasonOf(err) {
	case commonv1.ErrorReason_ERROR_REASON_OBJECT_NOT_FOUND, commonv1.ErrorReason_ERROR_REASON_PRECONDITION_FAILED:
		return superseded("the object was replaced or deleted while it was being read")
	}
	return err
}

// recheck gets some of a broken call's bytes again, because its checksum never came.
func (r *Reader) recheck() error {
	left := r.received.offset - r.rechecked.offset
	length := min(left, recheckBytes)
	reply, err := r.client.ChunkStore.Get(r.ctx, &chunkstorev1.GetRequest{
		KeyRaw: []byte(r.name.Key), Table: r.name.Table, Family: r.name.Family,
		Offset: r.offset - left, Length: &length, IfGeneration: r.Object.Generation,
	})
	if err != nil {
		return err
	}
	if (position{}).after(reply.Data) != (position{length, reply.Crc32C}) {
		return errAltered
	}
	if r.rechecked = r.rechecked.after(reply.Data); length == left {
		if r.rechecked != r.received {
			return errAltered
		}
		r.received, r.rechecked = position{}, position{}
	}
	return nil
}

// next returns the next piece, which is empty while it resumes. On failure it leaves the reader
// ready to call again.
func (r *Reader) next() ([]byte, error) {
	if r.call == nil {
		if err := r.resume(); err != nil || r.call == nil {
			return nil, err
		}
	}
	reply, err := r.call.Recv()
	data := reply.GetData()
	received, last := r.received.after(data), uint64(len(data)) == r.length
	if err == nil && last && reply.GetEnd() == nil {
		reply, err = r.call.Recv()
	}
	if err != nil {
		r.call = nil
		return nil, expectingMore(err)
	}
	expected := positionOf(reply.GetEnd())
	if r.whole {
		expected = position{r.Object.Size, r.Object.Crc32C}
	}
	if last && received != expected {
		return nil, errAltered
	}
	r.received, r.offset, r.length = received, r.offset+uint64(len(data)), r.length-uint64(len(data))
	return data, nil
}
