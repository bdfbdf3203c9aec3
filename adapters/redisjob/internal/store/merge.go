package store

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/retry/retry/adapters/redisjob/internal/spawn"
	"github.com/retry/retry/internal/engine"
)

// A merger sends the groups that arrive during one call together in the next.
// A lone caller thus waits for nobody, and a crowd shares its round trips.
//
// A crowd is split over two lanes, so that Redis works on one half while the
// callers of the other prepare their next jobs.
type merger struct {
	mu      sync.Mutex
	lanes   int // that are open
	sending int // groups
	waiting []*group
}

type group struct {
	ctx    context.Context
	items  []Item
	result Result
	done   chan struct{}
}

const (
	// The bounds of a merged call. One group may exceed them.
	maxCallItems = 256
	maxCallBytes = 4 << 20
	// crowd is how many groups it takes to be worth a second lane.
	crowd = 6
)

// Enqueue adds all of the items or none. It waits a while for a slot that is
// moving.
func (p *Partition) Enqueue(ctx context.Context, d Durability, items []Item) Result {
	result := p.offer(ctx, d, items)
	if !moving(result.Err) {
		return result
	}
	for start := time.Now(); moving(result.Err) && time.Since(start) < moveWait; {
		engine.Sleep(ctx, movePoll)
		result = p.offer(ctx, d, items)
	}
	// Before the refusal, go-redis may have sent a call whose reply was lost.
	result.Unknown = result.Unknown || result.Err != nil && errors.Is(result.Err, ctx.Err())
	return result
}

func (p *Partition) offer(ctx context.Context, d Durability, items []Item) Result {
	if err := ctx.Err(); err != nil {
		return Result{Err: err}
	}
	g, m := &group{ctx: ctx, items: items, done: make(chan struct{})}, &p.merger
	if groups := m.join(g); len(groups) == 1 && groups[0] == g && ctx.Done() == nil {
		// With no context to watch, the caller can make the call itself.
		defer func() { p.drain(d, m.next(1)) }()
		p.send(d, groups)
	} else {
		p.drain(d, groups)
	}
	select {
	case <-g.done:
		return g.result
	case <-ctx.Done():
		return Result{Err: ctx.Err(), Unknown: !m.withdraw(g)}
	}
}

// drain runs a lane, starting with groups, until nobody is waiting.
func (p *Partition) drain(d Durability, groups []*group) {
	if groups == nil {
		return
	}
	spawn.Go(func() {
		for groups := groups; groups != nil; groups = p.merger.next(len(groups)) {
			p.send(d, groups)
			if len(groups) > 1 {
				runtime.Gosched() // the callers just answered may have more
			}
		}
	})
}

// join queues g. If that opens a lane, it returns the lane's first call.
func (m *merger) join(g *group) []*group {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.waiting = append(m.waiting, g)
	if m.lanes == 0 || m.lanes == 1 && len(m.waiting) >= max(m.sending, crowd) {
		m.lanes++
		return m.take()
	}
	return nil
}

// next returns a lane's next call after it has sent some groups, or nil and
// closes the lane.
func (m *merger) next(sent int) []*group {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sending -= sent
	if len(m.waiting) == 0 || m.lanes > 1 && len(m.waiting) < crowd {
		m.lanes--
		return nil
	}
	return m.take()
}

func (m *merger) take() []*group {
	n, items, bytes := 0, 0, 0
	for ; n < len(m.waiting) && items < maxCallItems && bytes < maxCallBytes; n++ {
		for _, item := range m.waiting[n].items {
			items, bytes = items+1, bytes+len(item.Entry)
		}
	}
	groups := slices.Clone(m.waiting[:n])
	m.waiting, m.sending = slices.Delete(m.waiting, 0, n), m.sending+n
	return groups
}

// withdraw reports whether g was taken back before it was sent.
func (m *merger) withdraw(g *group) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	i := slices.Index(m.waiting, g)
	if i >= 0 {
		m.waiting = slices.Delete(m.waiting, i, i+1)
	}
	return i >= 0
}
