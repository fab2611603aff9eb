package haulyard

import (
	"context"
	"iter"

	"google.golang.org/protobuf/proto"

	"haulyard/gen/chunkstorev1"
	"haulyard/gen/fetchv1"
	"haulyard/gen/kvsweepv1"
)

// Objects lists the objects whose keys start with prefix's key, in order of key.
func (c *Client) Objects(ctx context.Context, prefix Name) iter.Seq2[*chunkstorev1.Object, error] {
	return pages(ctx, c, func(token string) ([]*chunkstorev1.Object, string, error) {
		page, err := c.ChunkStore.List(ctx, &chunkstorev1.ListRequest{
			PrefixRaw: []byte(prefix.Key), Table: prefix.Table, Family: prefix.Family, PageToken: token,
		})
		return page.GetObjects(), page.GetNextPageToken(), err
	})
}

// FetchJobs lists Fetch's jobs.
func (c *Client) FetchJobs(ctx context.Context) iter.Seq2[*fetchv1.Job, error] {
	return pages(ctx, c, func(token string) ([]*fetchv1.Job, string, error) {
		page, err := c.Fetch.ListJobs(ctx, &fetchv1.ListJobsRequest{PageToken: token})
		return page.GetJobs(), page.GetNextPageToken(), err
	})
}

// FetchedFiles lists the journal's records that match the query, whose page token is ignored.
func (c *Client) FetchedFiles(ctx context.Context, query *fetchv1.ListFilesRequest) iter.Seq2[*fetchv1.FileRecord, error] {
	return pages(ctx, c, func(token string) ([]*fetchv1.FileRecord, string, error) {
		request := &fetchv1.ListFilesRequest{}
		proto.Merge(request, query)
		request.PageToken = token
		page, err := c.Fetch.ListFiles(ctx, request)
		return page.GetFiles(), page.GetNextPageToken(), err
	})
}

// SweepJobs lists KvSweep's jobs.
func (c *Client) SweepJobs(ctx context.Context) iter.Seq2[*kvsweepv1.Job, error] {
	return pages(ctx, c, func(token string) ([]*kvsweepv1.Job, string, error) {
		page, err := c.KvSweep.ListJobs(ctx, &kvsweepv1.ListJobsRequest{PageToken: token})
		return page.GetJobs(), page.GetNextPageToken(), err
	})
}

func pages[T any](ctx context.Context, c *Client, page func(token string) ([]T, string, error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		token := ""
		resuming(ctx, c.retry(), func(_ context.Context, yield func(T) bool) error {
			for {
				items, next, err := page(token)
				if err != nil {
					return err
				}
				for _, item := range items {
					if !yield(item) {
						return nil
					}
				}
				if token = next; token == "" {
					return nil
				}
			}
		})(yield)
	}
}
