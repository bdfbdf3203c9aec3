package store

import "context"

// Stats is a partition at one instant. Times are Unix milliseconds, or 0.
type Stats struct {
	Now, OldestDeath      int64
	Dead, Trimmed, Leases int
	Queues                []QueueStats
}

// QueueStats is one queue of a partition. Scheduled includes Due.
type QueueStats struct {
	Name, Head                   string
	Listed, Scheduled, Due, Held int
	FirstDue                     int64
	Paused                       bool
}

// Stats reads the partition's sizes.
func (p *Partition) Stats(ctx context.Context) (Stats, error) {
	r, err := p.run(ctx, statsScript)
	if err != nil {
		return Stats{}, err
	}
	s := Stats{Now: r.number(), Dead: r.count(), OldestDeath: r.number(), Trimmed: r.count(), Leases: r.count()}
	for queues := r.list(); queues.more(); {
		q := queues.list()
		s.Queues = append(s.Queues, QueueStats{
			Name: q.text(), Head: q.text(), Listed: q.count(), Scheduled: q.count(), Due: q.count(),
			FirstDue: q.number(), Held: q.count(), Paused: q.number() == 1,
		})
	}
	return s, r.failure()
}

// SetPaused pauses or resumes a queue.
func (p *Partition) SetPaused(ctx context.Context, queue string, paused bool) error {
	_, err := p.run(ctx, pauseScript, queue, paused)
	return err
}
