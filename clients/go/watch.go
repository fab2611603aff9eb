package haulyard

import (
	"context"
	"iter"

	"google.golang.org/grpc"

	"haulyard/gen/commonv1"
	"haulyard/gen/fetchv1"
	"haulyard/gen/kvsweepv1"
)

// WatchFetch follows a job as it runs. The last item's Info.State says how it ended.
func (c *Client) WatchFetch(ctx context.Context, id string) iter.Seq2[*fetchv1.Job, error] {
	return watch(ctx, c, c.Fetch.WatchJob, &fetchv1.WatchJobRequest{Id: id}, (*fetchv1.WatchJobResponse).GetJob)
}

// WatchSweep follows a job as it runs. The last item's Info.State says how it ended.
func (c *Client) WatchSweep(ctx context.Context, id string) iter.Seq2[*kvsweepv1.Job, error] {
	return watch(ctx, c, c.KvSweep.WatchJob, &kvsweepv1.WatchJobRequest{Id: id}, (*kvsweepv1.WatchJobResponse).GetJob)
}

func watch[Request, Reply any, Job interface{ GetInfo() *commonv1.JobInfo }](
	ctx context.Context,
	c *Client,
	method func(context.Context, Request, ...grpc.CallOption) (grpc.ServerStreamingClient[Reply], error),
	request Request,
	jobOf func(*Reply) Job,
) iter.Seq2[Job, error] {
	return resuming(ctx, c.retry(), func(ctx context.Context, yield func(Job) bool) error {
		call, err := method(ctx, request)
		if err != nil {
			return err
		}
		for {
			reply, err := call.Recv()
			if err != nil {
				return expectingMore(err)
			}
			job := jobOf(reply)
			if !yield(job) || job.GetInfo().GetState() != commonv1.JobState_JOB_STATE_RUNNING {
				return nil
			}
		}
	})
}
