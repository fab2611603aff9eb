package haulyard

import (
	"context"
	"crypto/rand"
	"io/fs"

	"google.golang.org/grpc/codes"

	"haulyard/gen/chunkstorev1"
	"haulyard/gen/commonv1"
)

// Writer is an upload. Only [Writer.Commit] commits, so Close is safe to defer. It keeps up to
// 64 MiB that the server has not made durable, to send again if the connection breaks.
type Writer struct {
	upload upload
	buffer *[pieceSize]byte
	filled int
	// Once this is set, the upload is over.
	err    error
	object *chunkstorev1.Object
}

// Create starts an object, which replaces any of the same name when it is committed. Ending ctx
// gives the upload up. The options may be nil.
func (c *Client) Create(ctx context.Context, name Name, options *chunkstorev1.WriteOptions) *Writer {
	return &Writer{
		upload: upload{ctx: ctx, client: c, name: name, options: options, id: rand.Text()},
		buffer: buffers.Get().(*[pieceSize]byte),
	}
}

func (w *Writer) Write(p []byte) (written int, _ error) {
	for w.err == nil && written < len(p) {
		if w.filled == pieceSize {
			w.upload.backlog.add(w.buffer, w.filled)
			w.buffer, w.filled = buffers.Get().(*[pieceSize]byte), 0
			if _, err := w.upload.send(false); err != nil {
				return written, w.fail(err)
			}
		}
		n := copy(w.buffer[w.filled:], p[written:])
		w.filled, written = w.filled+n, written+n
	}
	return written, w.err
}

// Commit returns once the object is on the server's disk.
func (w *Writer) Commit() (object *chunkstorev1.Object, err error) {
	switch {
	case w.object != nil:
		return w.object, nil
	case w.err != nil:
		return nil, w.err
	case w.upload.ctx.Err() != nil:
		err = w.upload.ctx.Err()
	case w.upload.backlog.end.offset == 0:
		object, err = w.upload.put(w.buffer[:w.filled])
		buffers.Put(w.buffer)
	default:
		w.upload.backlog.add(w.buffer, w.filled)
		object, err = w.upload.send(true)
	}
	if err != nil {
		return nil, w.fail(err)
	}
	w.upload.hangUp()
	w.upload.backlog.release(w.upload.backlog.end)
	w.object, w.err = object, fs.ErrClosed
	return object, nil
}

// Close does nothing after a commit. Otherwise it gives the upload up, and returns an error.
func (w *Writer) Close() error {
	switch {
	case w.object != nil:
		return nil
	case w.err != nil:
		return w.err
	}
	const message = "nothing was stored: call Commit before Close"
	return w.fail(&Error{codes.Aborted, commonv1.ErrorReason_ERROR_REASON_UNFINISHED_STREAM, message})
}

func (w *Writer) fail(err error) error {
	w.upload.abort()
	w.err = err
	return err
}
