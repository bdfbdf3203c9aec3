package amqpconn

import (
	"fmt"
	"maps"
)

// A topology is what was declared through a connection. Queues are known by
// their first name, here and in bindings and consumers.
type topology struct {
	exchanges map[string]*exchangeRecord
	queues    map[string]*queueRecord
	bindings  map[bindingKey]*bindingRecord
	renamed   map[string]string // a server-named queue's current name to its first
}

// A debt is the recovery that something is owed.
type debt struct {
	due      bool
	patience int   // the tries left if it is absent
	refused  error // why the last recovery ended without it
}

type exchangeRecord struct {
	Exchange
	debt
}

type queueRecord struct {
	Queue
	debt
	current string
}

type bindingRecord struct {
	Binding
	debt
}

type bindingKey struct{ exchange, key, queue, toExchange, args string }

func newTopology() *topology {
	return &topology{
		exchanges: map[string]*exchangeRecord{}, queues: map[string]*queueRecord{},
		bindings: map[bindingKey]*bindingRecord{}, renamed: map[string]string{},
	}
}

func (t *topology) current(name string) string {
	if q := t.queues[name]; q != nil {
		return q.current
	}
	return name
}

func (t *topology) first(name string) string {
	if first, ok := t.renamed[name]; ok {
		return first
	}
	return name
}

func (t *topology) key(b Binding) bindingKey {
	// fmt sorts maps, and prints an empty one like a nil one.
	return bindingKey{b.Exchange, b.Key, t.first(b.Queue), b.ToExchange, fmt.Sprintf("%q", b.Args)}
}

func (t *topology) rememberBinding(b Binding) {
	b.Queue = t.first(b.Queue)
	t.bindings[t.key(b)] = &bindingRecord{Binding: b}
}

func (t *topology) forgetBinding(b Binding) {
	delete(t.bindings, t.key(b))
	t.forgetIfUnused(b.Exchange)
}

func (t *topology) forgetExchange(name string) {
	delete(t.exchanges, name)
	t.forgetBindings(func(b bindingKey) bool { return b.exchange == name || b.toExchange == name })
}

func (t *topology) forgetQueue(first string) {
	delete(t.renamed, t.current(first))
	delete(t.queues, first)
	t.forgetBindings(func(b bindingKey) bool { return b.queue == first })
}

func (t *topology) forgetBindings(match func(bindingKey) bool) {
	sources := map[string]bool{}
	maps.DeleteFunc(t.bindings, func(b bindingKey, _ *bindingRecord) bool {
		if match(b) {
			sources[b.exchange] = true
		}
		return match(b)
	})
	for source := range sources {
		t.forgetIfUnused(source)
	}
}

// forgetIfUnused follows the broker, which removes an auto-delete exchange
// with its last binding.
func (t *topology) forgetIfUnused(exchange string) {
	if e := t.exchanges[exchange]; e == nil || !e.AutoDelete {
		return
	}
	for b := range t.bindings {
		if b.exchange == exchange {
			return
		}
	}
	t.forgetExchange(exchange)
}

// oweAll marks everything for recovery.
func (t *topology) oweAll(patience int) {
	owed := debt{due: true, patience: patience}
	for _, e := range t.exchanges {
		e.debt = owed
	}
	for _, q := range t.queues {
		q.debt = owed
	}
	for _, b := range t.bindings {
		b.debt = owed
	}
}

// oweQueue marks a queue, its bindings and the exchanges that they come from.
// It reports whether the queue is remembered.
func (t *topology) oweQueue(first string, patience int) bool {
	seen := map[string]bool{}
	for _, b := range t.bindings {
		if b.Queue == first {
			b.owe(1)
			t.oweExchange(b.Exchange, seen)
		}
	}
	q := t.queues[first]
	if q != nil {
		q.owe(patience)
	}
	return q != nil
}

// oweExchange marks an exchange and all that routes to it, which may be a cycle.
func (t *topology) oweExchange(name string, seen map[string]bool) {
	if seen[name] {
		return
	}
	seen[name] = true
	if e := t.exchanges[name]; e != nil {
		e.owe(1)
	}
	for _, b := range t.bindings {
		if b.ToExchange == name {
			b.owe(1)
			t.oweExchange(b.Exchange, seen)
		}
	}
}

// oweEnds marks both ends of a binding, if either is one that the broker
// deletes by itself, and reports whether it did.
func (t *topology) oweEnds(b *bindingRecord) bool {
	q, from, to := t.queues[b.Queue], t.exchanges[b.Exchange], t.exchanges[b.ToExchange]
	fleeting := q != nil && q.AutoDelete || from != nil && from.AutoDelete || to != nil && to.AutoDelete
	if fleeting && b.Queue != "" {
		t.oweQueue(b.Queue, b.patience)
	} else if fleeting {
		t.oweExchange(b.ToExchange, map[string]bool{})
	}
	return fleeting
}

func (d *debt) owe(patience int) {
	if !d.due {
		*d = debt{due: true, patience: patience}
	}
}
