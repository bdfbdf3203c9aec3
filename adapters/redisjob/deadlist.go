package redisjob

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/retry/retry"
	"github.com/retry/retry/adapters/redisjob/internal/format"
	"github.com/retry/retry/adapters/redisjob/internal/store"
)

// A DeadFilter picks the dead jobs that match all of its set fields. The zero
// value picks every one.
type DeadFilter struct {
	// IDs, if not nil, is the ids to pick from. So an empty list picks nothing.
	IDs []string
	// Queue, Type, BatchID and Reason must be equal to the job's.
	Queue, Type, BatchID string
	Reason               retry.Reason
	// Before and After bound the time of death, and do not include it.
	Before, After time.Time
	// Limit, if positive, picks only that many, the latest deaths first. For
	// [Inspector.ListDead] it is the size of a page, by default 100.
	Limit int
}

// A DeadPage is one page of a listing.
type DeadPage struct {
	// Jobs has the latest death first.
	Jobs []Dead
	// Next is the cursor of the next page, or empty if this is the last.
	Next string
}

// ListDead returns the page at cursor, which is empty for the first page. Jobs
// that die or leave meanwhile do not shift the later pages.
func (in *Inspector) ListDead(ctx context.Context, filter DeadFilter, cursor string) (DeadPage, error) {
	from := newest
	if cursor != "" {
		if _, err := fmt.Sscanf(cursor, "%g/%d", &from.score, &from.partition); err != nil || math.IsNaN(from.score) {
			return DeadPage{}, fmt.Errorf("redisjob: list dead jobs: %q is not a cursor", cursor)
		}
	}
	var page DeadPage
	last, size := from, cmp.Or(filter.Limit, 100)
	err := in.scanDead(ctx, filter, from, func(c *corpse) bool {
		// A cursor cannot part equal scores, which only editing by hand makes.
		if len(page.Jobs) >= size && c.position() != last {
			page.Next = fmt.Sprintf("%s/%d", store.Bound(last.score, true), last.partition)
			return false
		}
		page.Jobs, last = append(page.Jobs, c.Dead), c.position()
		return true
	})
	if err != nil {
		return DeadPage{}, failed("list dead jobs", err)
	}
	return page, nil
}

// GetDead returns the dead job with that id, the latest if the id was used
// again. If there is none, the error matches [ErrNotFound].
func (in *Inspector) GetDead(ctx context.Context, id string) (Dead, error) {
	page, err := in.ListDead(ctx, DeadFilter{IDs: []string{id}, Limit: 1}, "")
	if err != nil {
		return Dead{}, err
	} else if len(page.Jobs) == 0 {
		return Dead{}, fmt.Errorf("%w: no dead job has the id %q", ErrNotFound, id)
	}
	return page.Jobs[0], nil
}

// A corpse is a dead job with its place in Redis.
type corpse struct {
	Dead
	grave store.Grave
	death *format.Death
}

func examine(grave store.Grave) *corpse {
	death, ok := format.DecodeDeath(grave.Member)
	if !ok {
		death.Reason, death.Detail = Undecodable, "the member of the dead set is not a dead record"
	}
	return &corpse{describe(death, grave.DiedAt()), grave, death}
}

// A position orders the deaths of all partitions: by falling score, then by
// rising partition.
type position struct {
	score     float64
	partition int
}

var newest = position{math.Inf(1), -1}

func (c *corpse) position() position { return position{c.grave.Score, c.grave.Partition.Index} }

// A graveyard reads one partition's dead set in order.
type graveyard struct {
	buffer []store.Grave
	// refill returns the next graves, or none at the end.
	refill func() ([]store.Grave, error)
}

// scanDead visits the matching jobs that come after from, in order, until visit
// returns false. It ignores the filter's Limit.
func (in *Inspector) scanDead(ctx context.Context, f DeadFilter, from position, visit func(*corpse) bool) error {
	if err := notNegative("Limit", f.Limit); err != nil {
		return err
	}
	partitions, err := in.store.Find(ctx)
	if err != nil {
		return err
	}
	yards := make([]*graveyard, len(partitions))
	for i, p := range partitions {
		if yards[i], err = openGraveyard(ctx, p, f, from); err != nil {
			return err
		}
	}
	ids := make(map[string]bool, len(f.IDs))
	for _, id := range f.IDs {
		ids[id] = true
	}
	for {
		var first *graveyard
		for _, y := range yards {
			if len(y.buffer) == 0 && y.refill != nil {
				if y.buffer, err = y.refill(); err != nil {
					return err
				} else if len(y.buffer) == 0 {
					y.refill = nil
				}
			}
			if len(y.buffer) > 0 && (first == nil || y.buffer[0].Score > first.buffer[0].Score) {
				first = y
			}
		}
		if first == nil {
			return nil
		}
		c := examine(first.buffer[0])
		first.buffer = first.buffer[1:]
		if (f.IDs == nil || ids[c.ID]) && f.matches(&c.Dead) && !visit(c) {
			return nil
		}
	}
}

func (f *DeadFilter) matches(d *Dead) bool {
	return cmp.Or(f.Queue, d.Queue) == d.Queue && cmp.Or(f.Type, d.Type) == d.Type &&
		cmp.Or(f.BatchID, d.BatchID) == d.BatchID && cmp.Or(f.Reason, d.Reason) == d.Reason &&
		(f.Before.IsZero() || d.DiedAt.Before(f.Before)) && (f.After.IsZero() || d.DiedAt.After(f.After))
}

func openGraveyard(ctx context.Context, p *store.Partition, f DeadFilter, from position) (*graveyard, error) {
	top, inclusive, bottom := from.score, p.Index > from.partition, "-inf"
	if before := store.Score(f.Before); !f.Before.IsZero() && before < top {
		top, inclusive = before, true
	}
	if !f.After.IsZero() {
		bottom = store.Bound(store.Score(f.After), true)
	}
	scan := &graveyard{refill: func() ([]store.Grave, error) {
		graves, err := p.Graves(ctx, bottom, store.Bound(top, inclusive))
		if len(graves) > 0 {
			top, inclusive = graves[len(graves)-1].Score, false
		}
		return graves, err
	}}
	if f.IDs == nil {
		return scan, nil
	}

	scores, complete, err := p.Scores(ctx, f.IDs)
	if err != nil || !complete {
		return scan, err
	}
	scores = slices.DeleteFunc(scores, func(s float64) bool { return s > top || s == top && !inclusive })
	slices.Sort(scores)
	scores = slices.Compact(scores)
	return &graveyard{refill: func() (graves []store.Grave, err error) {
		for ; len(graves) == 0 && err == nil && len(scores) > 0; scores = scores[:len(scores)-1] {
			bound := store.Bound(scores[len(scores)-1], true)
			graves, err = p.Graves(ctx, bound, bound)
		}
		return graves, err
	}}, nil
}
