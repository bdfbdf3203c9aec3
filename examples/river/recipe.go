// Package river shows a template driving a River worker. Copy [Work].
package river

import (
	"context"
	"encoding/json"

	"github.com/riverqueue/river"

	"github.com/retry/retry"
)

// Work runs one attempt at a River job. Call it from your worker's Work method.
func Work[T river.JobArgs](ctx context.Context, t *retry.Template, job *river.Job[T], op func(context.Context) error) error {
	var metadata struct{ Retry retry.State }
	if err := json.Unmarshal(job.Metadata, &metadata); err != nil {
		return err
	}
	switch d := t.Attempt(ctx, metadata.Retry, op); d.Action {
	case retry.Wait:
		if err := river.MetadataSet(ctx, "retry", d.State); err != nil {
			return err
		}
		return river.JobSnooze(d.Wait)
	case retry.Stop:
		return river.JobCancel(d.Err)
	}
	return nil
}
