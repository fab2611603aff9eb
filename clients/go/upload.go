package haulyard

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	pb "haulyard/gen/chunkstorev1"
	"haulyard/gen/commonv1"
)

const (
	// Twice the server's interval between checkpoints, so that there is seldom a wait for one.
	mostKept     = 64 << 20
	queryTimeout = 30 * time.Second
)

// upload sends an object, making new calls as they break.
type upload struct {
	ctx     context.Context
	client  *Client
	name    Name
	options *pb.WriteOptions
	id      string
	backlog backlog

	call   grpc.ClientStreamingClient[pb.WriteRequest, pb.WriteResponse]
	cancel context.CancelFunc
	// sent is the offset that call has reached.
	sent uint64
}

// put stores an object that is small enough for one message.
func (u *upload) put(data []byte) (*pb.Object, error) {
	return retrying(u.ctx, u.client.retry(), func() (*pb.Object, error) {
		reply, err := u.client.ChunkStore.Put(u.ctx, &pb.PutRequest{
			KeyRaw: []byte(u.name.Key), Table: u.name.Table, Family: u.name.Family,
			Data: data, Crc32C: new(position{}.after(data).crc32c), Options: u.options, UploadId: u.id,
		})
		return reply.GetObject(), err
	})
}

// send sends the backlog. When finishing, it returns what was committed.
func (u *upload) send(finishing bool) (*pb.Object, error) {
	retry := u.client.retry()
	for {
		object, err := u.attempt(finishing)
		if err == nil {
			return object, nil
		}
		u.hangUp()
		if object, err = u.recover(err, retry, finishing); object != nil || err != nil {
			return object, err
		}
	}
}

func (u *upload) attempt(finishing bool) (*pb.Object, error) {
	if u.call == nil {
		if err := u.connect(); err != nil {
			return nil, err
		}
	}
	for _, p := range u.backlog.pieces {
		if p.start.offset == u.sent {
			if err := u.step(&pb.WriteRequest{Step: &pb.WriteRequest_Data{Data: p.data}}); err != nil {
				return nil, err
			}
			u.sent += uint64(len(p.data))
		}
	}
	if !finishing {
		return nil, u.makeRoom()
	}
	finish := &pb.Finish{Size: new(u.backlog.end.offset), Crc32C: new(u.backlog.end.crc32c)}
	if err := u.step(&pb.WriteRequest{Step: &pb.WriteRequest_Finish{Finish: finish}}); err != nil {
		return nil, err
	}
	reply, err := u.call.CloseAndRecv()
	return reply.GetObject(), expectingMore(err)
}

func (u *upload) connect() (err error) {
	var ctx context.Context
	ctx, u.cancel = context.WithCancel(u.ctx)
	if u.call, err = u.client.ChunkStore.Write(ctx); err != nil {
		return err
	}
	u.sent = u.backlog.start.offset
	return u.step(&pb.WriteRequest{Step: &pb.WriteRequest_Header{Header: &pb.WriteHeader{
		KeyRaw: []byte(u.name.Key), Table: u.name.Table, Family: u.name.Family,
		Options: u.options, UploadId: u.id, Resume: &pb.Position{Offset: u.sent, Crc32C: u.backlog.start.crc32c},
	}}})
}

func (u *upload) step(request *pb.WriteRequest) error {
	err := u.call.Send(request)
	if err == io.EOF {
		if _, err = u.call.CloseAndRecv(); err == nil {
			return errCutShort
		}
	}
	return expectingMore(err)
}

func (u *upload) makeRoom() error {
	for pause := time.Millisecond; u.backlog.size() >= mostKept; pause = min(2*pause, 100*time.Millisecond) {
		state, err := u.query()
		if err != nil {
			return err
		}
		if u.backlog.release(positionOf(state.GetDurable())) && u.backlog.size() < mostKept {
			break
		}
		// This also finds out if the call has failed.
		if err := u.step(&pb.WriteRequest{Step: &pb.WriteRequest_Flush{Flush: &pb.Flush{}}}); err != nil {
			return err
		}
		if err := sleep(u.ctx, pause); err != nil {
			return err
		}
	}
	return nil
}

// recover finds where to carry on after a failure, or that the commit took place.
func (u *upload) recover(failure error, retry *retry, finishing bool) (*pb.Object, error) {
	before := u.backlog.start
	// A broken call's last checkpoint can land between a query and the next call.
	mayHaveMoved := ReasonOf(failure) == commonv1.ErrorReason_ERROR_REASON_PRECONDITION_FAILED && before.offset > 0
	if !mayHaveMoved {
		if err := retry.wait(u.ctx, failure); err != nil {
			return nil, err
		}
	}
	state, err := retrying(u.ctx, retry, u.query)
	if err != nil {
		return nil, err
	}
	durable := positionOf(state.GetDurable())
	if finishing && state.GetObject() != nil && durable == u.backlog.end {
		return state.Object, nil
	}
	switch found := u.backlog.release(durable); {
	case u.backlog.start != before:
		retry.progressed()
	case mayHaveMoved:
		return nil, failure
	case !found && before.offset > 0:
		return nil, superseded("the upload was aborted, or has expired; start it again")
	}
	return nil, nil
}

// query returns nil if the server does not know the upload.
func (u *upload) query() (*pb.QueryWriteResponse, error) {
	ctx, cancel := context.WithTimeout(u.ctx, queryTimeout)
	defer cancel()
	state, err := u.client.ChunkStore.QueryWrite(ctx, &pb.QueryWriteRequest{
		KeyRaw: []byte(u.name.Key), Table: u.name.Table, Family: u.name.Family, UploadId: u.id,
	})
	switch {
	case ReasonOf(err) == commonv1.ErrorReason_ERROR_REASON_UPLOAD_NOT_FOUND:
		return nil, nil
	// If uploads hold all of a connection's streams, ending one lets a query in.
	case errors.Is(err, context.DeadlineExceeded) && u.ctx.Err() == nil:
		const message = "the server does not say how far the upload is"
		return nil, &Error{codes.ResourceExhausted, commonv1.ErrorReason_ERROR_REASON_OVERLOADED, message}
	}
	return state, err
}

func (u *upload) hangUp() {
	if u.cancel != nil {
		u.cancel()
	}
	u.call, u.cancel = nil, nil
}

func (u *upload) abort() {
	u.hangUp()
	if u.backlog.end.offset == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(u.ctx), 5*time.Second)
	defer cancel()
	// This only frees space early: an unfinished upload expires by itself.
	_, _ = u.client.ChunkStore.AbortWrite(ctx, &pb.AbortWriteRequest{
		KeyRaw: []byte(u.name.Key), Table: u.name.Table, Family: u.name.Family, UploadId: u.id,
	})
}
