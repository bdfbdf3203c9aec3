package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// An Item is a job to add.
type Item struct {
	ID, Queue, Unique, Entry string
	Delay                    time.Duration
}

// Durability is what an enqueue asks of Redis. It is the same for every call on
// one [Store].
type Durability struct {
	Window         time.Duration
	Replicas       int
	ReplicaTimeout time.Duration
}

// A Result is the fate of a group of items. The zero Result is success.
type Result struct {
	// Holder is the id of the job that holds the key Unique.
	Unique, Holder string
	Err            error
	// Unknown is set beside Err if the items may have been added.
	Unknown bool
}

// A merger sends one call at a time, with all the groups that arrived during
// the one before. A lone caller thus waits for nobody, and a crowd shares its
// round trips.
type merger struct {
	mu      sync.Mutex
	busy    bool
	waiting []*group
}

type group struct {
	ctx    context.Context
	items  []Item
	result Result
	done   chan struct{}
}

// The bounds of a merged call. One group may exceed them.
const (
	maxCallItems = 256
	maxCallBytes = 4 << 20
)

// Enqueue adds all of the items or none.
func (p *Partition) Enqueue(ctx context.Context, d Durability, items []Item) Result {
	if err := ctx.Err(); err != nil {
		return Result{Err: err}
	}
	g, m := &group{ctx: ctx, items: items, done: make(chan struct{})}, &p.merger
	m.mu.Lock()
	lead := !m.busy
	if m.busy = true; !lead {
		m.waiting = append(m.waiting, g)
	}
	m.mu.Unlock()

	switch {
	case lead && ctx.Done() == nil:
		// With no context to watch, the caller can make the call itself.
		defer func() {
			if groups := m.take(); groups != nil {
				go p.drain(d, groups)
			}
		}()
		p.send(d, []*group{g})
	case lead:
		go p.drain(d, []*group{g})
	}
	select {
	case <-g.done:
		return g.result
	case <-ctx.Done():
		return Result{Err: ctx.Err(), Unknown: !m.withdraw(g)}
	}
}

// drain ends when nobody is waiting.
func (p *Partition) drain(d Durability, groups []*group) {
	for ; groups != nil; groups = p.merger.take() {
		p.send(d, groups)
	}
}

// take returns the groups of the next call, or nil and gives up the lead.
func (m *merger) take() []*group {
	m.mu.Lock()
	defer m.mu.Unlock()
	n, items, bytes := 0, 0, 0
	for ; n < len(m.waiting) && items < maxCallItems && bytes < maxCallBytes; n++ {
		for _, item := range m.waiting[n].items {
			items, bytes = items+1, bytes+len(item.Entry)
		}
	}
	if m.busy = n > 0; !m.busy {
		m.waiting = nil
		return nil
	}
	groups := slices.Clone(m.waiting[:n])
	m.waiting = slices.Delete(m.waiting, 0, n)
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

func (p *Partition) send(d Durability, groups []*group) {
	args := append(make([]any, 0, 1+6*len(groups)), millis(d.Window))
	for _, g := range groups {
		args = append(args, len(g.items))
		for i := range g.items {
			item := &g.items[i] // pointers, unlike strings, become arguments without a copy
			args = append(args, &item.ID, &item.Queue, millis(item.Delay), &item.Unique, &item.Entry)
		}
	}
	// One caller's cancellation must not fail the others.
	r, unreplicated, err := p.runEnqueue(context.WithoutCancel(groups[0].ctx), d, args)
	for _, g := range groups {
		if err != nil {
			// go-redis may have sent the call before, so most errors prove
			// nothing. A repeat would have got past a full server.
			refused := redis.IsOOMError(err) || redis.IsAuthError(err)
			g.result = Result{Err: err, Unknown: !refused}
		} else {
			g.result = readResult(&r, unreplicated)
		}
		close(g.done)
	}
}

func readResult(r *reply, unreplicated error) Result {
	switch item := next[any](r).(type) {
	case int64:
		return Result{Err: unreplicated, Unknown: unreplicated != nil}
	case string:
		return Result{Err: errors.New(item)}
	default:
		held := reply{newReply(item).items, r.err}
		return Result{Unique: held.text(), Holder: held.text(), Err: r.failure(), Unknown: r.failure() != nil}
	}
}

func (p *Partition) runEnqueue(ctx context.Context, d Durability, args []any) (r reply, unreplicated, err error) {
	if d.Replicas == 0 {
		r, err = p.run(ctx, enqueueScript, args...)
		return r, nil, err
	}
	r, unreplicated, err = p.runAndWait(ctx, d, enqueueScript.EvalSha, args)
	if redis.HasErrorPrefix(err, "NOSCRIPT") {
		r, unreplicated, err = p.runAndWait(ctx, d, enqueueScript.Eval, args)
	}
	if cluster, ok := p.rdb.(*redis.ClusterClient); ok && err != nil {
		cluster.ReloadState(ctx) // a node's own client follows no redirection or failover
	}
	return r, unreplicated, err
}

type evalFunc func(context.Context, redis.Scripter, []string, ...any) *redis.Cmd

// runAndWait uses a pipeline because WAIT vouches only for the writes of its
// own connection.
func (p *Partition) runAndWait(ctx context.Context, d Durability, eval evalFunc, args []any) (r reply, unreplicated, err error) {
	node, err := p.node(ctx)
	if err != nil {
		return r, nil, err
	}
	pipe := node.Pipeline()
	script := eval(ctx, pipe, p.keys, args...)
	wait := pipe.Do(ctx, "wait", d.Replicas, millis(d.ReplicaTimeout))
	if _, err := pipe.Exec(ctx); err != nil && script.Val() == nil {
		return r, nil, err
	}
	acks, unreplicated := wait.Int()
	if unreplicated == nil && acks < d.Replicas {
		unreplicated = fmt.Errorf("%d of %d replicas confirmed within %v", acks, d.Replicas, d.ReplicaTimeout)
	}
	return newReply(script.Val()), unreplicated, nil
}
