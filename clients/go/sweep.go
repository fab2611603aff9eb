package haulyard

import (
	"cmp"
	"context"
	"io"
	"iter"
	"unicode/utf8"

	"google.golang.org/grpc/codes"

	"haulyard/gen/commonv1"
	"haulyard/gen/kvsweepv1"
)

const keyBatchBytes = 512 << 10

// StartSweep starts a job on any number of keys, which need not be UTF-8. If their source fails,
// cancel ctx before keys returns, and no job is made.
func (c *Client) StartSweep(ctx context.Context, create *kvsweepv1.CreateJobRequest, keys iter.Seq[string]) (*kvsweepv1.Job, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	call, err := c.KvSweep.UploadKeys(ctx)
	if err != nil {
		return nil, err
	}
	batch, size := &kvsweepv1.UploadKeysRequest{Create: create}, 0
	for key := range keys {
		batch.KeysRaw = append(batch.KeysRaw, []byte(key))
		if size += len(key) + 4; size >= keyBatchBytes {
			if err = call.Send(batch); err != nil {
				break
			}
			batch, size = &kvsweepv1.UploadKeysRequest{}, 0
		}
	}
	if err = cmp.Or(err, ctx.Err()); err == nil {
		batch.Finish = true
		err = call.Send(batch)
	}
	// After io.EOF the call's status says what went wrong.
	if err != nil && err != io.EOF {
		return nil, err
	}
	reply, err := call.CloseAndRecv()
	return reply.GetJob(), err
}

// SweepResults yields one whole result for each key, and an error if the job fails or is cancelled.
func (c *Client) SweepResults(ctx context.Context, id string) iter.Seq2[*kvsweepv1.KeyResult, error] {
	return func(yield func(*kvsweepv1.KeyResult, error) bool) {
		reading := &resultReading{client: c, id: id}
		for pieces, err := range resuming(ctx, c.retry(), reading.attempt) {
			if err != nil {
				yield(nil, err)
				return
			}
			for run := range runs(pieces) {
				if !yield(joinResult(run), nil) {
					return
				}
			}
		}
	}
}

type resultReading struct {
	client       *Client
	id, position string
}

func (r *resultReading) attempt(ctx context.Context, yield func([]*kvsweepv1.KeyResult) bool) error {
	call, err := r.client.KvSweep.ReadResults(ctx, &kvsweepv1.ReadResultsRequest{Id: r.id, Position: r.position})
	if err != nil {
		return err
	}
	// What follows the last position would be sent again, so it waits for the next.
	var held []*kvsweepv1.KeyResult
	for {
		reply, err := call.Recv()
		if err != nil {
			return expectingMore(err)
		}
		held = append(held, reply.Results...)
		var whole []*kvsweepv1.KeyResult
		if reply.Position != "" {
			r.position, whole, held = reply.Position, held, nil
		}
		if (whole != nil || reply.Job != nil) && !yield(whole) {
			return nil
		}
		if info := reply.Job.GetInfo(); info != nil && info.State != commonv1.JobState_JOB_STATE_RUNNING {
			return stoppedEarly(info)
		}
	}
}

func stoppedEarly(info *commonv1.JobInfo) error {
	switch info.State {
	case commonv1.JobState_JOB_STATE_SUCCEEDED, commonv1.JobState_JOB_STATE_INCOMPLETE:
		return nil
	}
	return &Error{
		codes.Aborted,
		cmp.Or(info.Reason, commonv1.ErrorReason_ERROR_REASON_JOB_STATE),
		cmp.Or(info.Message, "job "+info.Id+" stopped before its end; retry it"),
	}
}

// runs groups the pieces that make up one whole.
func runs[Piece interface{ GetContinues() bool }](pieces []Piece) iter.Seq[[]Piece] {
	return func(yield func([]Piece) bool) {
		start := 0
		for i, piece := range pieces {
			if piece.GetContinues() {
				continue
			}
			if !yield(pieces[start : i+1]) {
				return
			}
			start = i + 1
		}
	}
}

func joinResult(pieces []*kvsweepv1.KeyResult) *kvsweepv1.KeyResult {
	whole := pieces[len(pieces)-1]
	if len(pieces) == 1 {
		return whole
	}
	var value []byte
	var elements []*kvsweepv1.Element
	for _, piece := range pieces {
		value = append(append(value, piece.Value...), piece.ValueRaw...)
		elements = append(elements, piece.Elements...)
	}
	whole.Value, whole.ValueRaw = textOrBytes(value)
	whole.Elements = nil
	for run := range runs(elements) {
		whole.Elements = append(whole.Elements, joinElement(run))
	}
	return whole
}

func joinElement(pieces []*kvsweepv1.Element) *kvsweepv1.Element {
	whole := pieces[len(pieces)-1]
	if len(pieces) == 1 {
		return whole
	}
	var field, value []byte
	for _, piece := range pieces {
		field = append(append(field, piece.Field...), piece.FieldRaw...)
		value = append(append(value, piece.Value...), piece.ValueRaw...)
	}
	whole.Field, whole.FieldRaw = textOrBytes(field)
	whole.Value, whole.ValueRaw = textOrBytes(value)
	return whole
}

func textOrBytes(data []byte) (string, []byte) {
	if utf8.Valid(data) {
		return string(data), nil
	}
	return "", data
}
