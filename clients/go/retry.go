package haulyard

import (
	"context"
	"errors"
	"iter"
	"math/rand/v2"
	"time"
)

// retry allows further tries until its patience has passed without progress.
type retry struct {
	patience time.Duration
	deadline time.Time
	pause    time.Duration
}

func (c *Client) retry() *retry { return &retry{patience: c.patience} }

func (r *retry) progressed() { r.deadline = time.Time{} }

// wait returns nil when it is time for the next try, and otherwise why there is to be none.
func (r *retry) wait(ctx context.Context, err error) error {
	if r.deadline.IsZero() {
		r.deadline, r.pause = time.Now().Add(r.patience), 10*time.Millisecond
	}
	if failure, ok := errors.AsType[*Error](err); !ok || !failure.Transient() || time.Now().After(r.deadline) {
		return err
	}
	r.pause = min(2*r.pause, time.Second)
	return sleep(ctx, r.pause/2+rand.N(r.pause/2))
}

func sleep(ctx context.Context, pause time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(pause):
		return nil
	}
}

func retrying[T any](ctx context.Context, r *retry, attempt func() (T, error)) (T, error) {
	for {
		result, err := attempt()
		if err == nil {
			return result, nil
		}
		if err := r.wait(ctx, err); err != nil {
			return result, err
		}
	}
}

// resuming chains attempts until one returns nil, as it must once its yield has returned false.
// An attempt's context ends with it, and with that its call.
func resuming[T any](ctx context.Context, r *retry, attempt func(context.Context, func(T) bool) error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		zero, err := retrying(ctx, r, func() (zero T, _ error) {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			return zero, attempt(ctx, func(item T) bool {
				r.progressed()
				return yield(item, nil)
			})
		})
		if err != nil {
			yield(zero, err)
		}
	}
}
