package amqpconn

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"
)

var errStillAbsent = errors.New("not there yet")

// A pass is one attempt at recovery. It does what is owed and marks it done, so
// the next pass goes on from wherever this one failed.
type pass struct {
	*link
	final   bool     // nothing gets another try
	scratch *session // takes the refusals, which would close a user's channel
	absent  error

	rounds int  // the runs that may yet follow this one
	raced  bool // this one calls for another
}

// race reports whether err may mean that the broker has just deleted something
// that this pass had declared: it removes the auto-delete queues and exchanges
// of a lost channel in its own time. owe then marks what to declare again, and
// reports whether any of it is ours.
func (p *pass) race(err error, owe func() bool) (again bool) {
	if e := refusal(err); e != nil && e.Code == amqp.NotFound && p.rounds > 0 {
		p.locked(func() { again = owe() })
	}
	p.raced = p.raced || again
	return again
}

func (l *link) restore(ctx context.Context, final bool) (err error) {
	c := l.conn
	defer func() {
		if err != nil && !errors.Is(err, errStillAbsent) {
			c.mu.Lock()
			defer c.mu.Unlock()
			l.trouble = err
		}
	}()
	if l.closes != nil && l.socket.raw.IsClosed() {
		l.lost(<-l.closes)
	}
	if l.closes == nil {
		if err := l.reconnect(ctx); err != nil {
			return err
		}
	}
	if err := l.structure.take(ctx); err != nil {
		return err
	}
	defer l.structure.give()

	p := &pass{link: l, final: final, rounds: 2}
	for err = p.run(ctx); err == nil && p.raced; err = p.run(ctx) {
		p.rounds, p.raced, p.absent = p.rounds-1, false, nil
	}
	if p.scratch != nil {
		c.tasks.Go(p.scratch.close)
	}
	if err != nil {
		if errors.Is(err, context.DeadlineExceeded) && !c.borrowed && !l.socket.blocked.Load() {
			// A reply may yet come, and leave a channel in a state that nobody knows.
			l.socket.drop()
			l.lost(<-l.closes)
		}
		return transient{err}
	}
	p.announce()
	if p.absent != nil {
		return transient{fmt.Errorf("%w: %w", errStillAbsent, p.absent)}
	}
	return nil
}

func (l *link) reconnect(ctx context.Context) error {
	c := l.conn
	s, err := c.dial(ctx, l.socket.node+1, l.publishing)
	if err != nil {
		return err
	}
	l.adopt(s)
	c.mu.Lock()
	defer c.mu.Unlock()
	l.topology.oweAll(c.config.RefusalAttempts)
	for ch := range l.channels {
		for consumer := range ch.consumers {
			consumer.debt = debt{due: true, patience: c.config.RefusalAttempts}
		}
	}
	return nil
}

// locked runs f under the connection's mutex.
func (p *pass) locked(f func()) {
	p.conn.mu.Lock()
	defer p.conn.mu.Unlock()
	f()
}

func (p *pass) run(ctx context.Context) error {
	var channels []*Channel
	var consumers []*Consumer
	p.locked(func() {
		channels = slices.Collect(maps.Keys(p.channels))
		for _, ch := range channels {
			for consumer := range ch.consumers {
				if consumer.session.IsClosed() {
					consumer.owe(1)
				}
				if consumer.due {
					consumers = append(consumers, consumer)
					if p.ready { // else a reconnect has marked everything
						p.topology.oweQueue(consumer.sub.Queue, p.conn.config.RefusalAttempts)
					}
				}
			}
		}
	})
	if err := p.restoreTopology(ctx); err != nil || p.raced {
		return err
	}
	for _, ch := range channels {
		if _, err := p.reopen(ctx, ch); err != nil {
			return err
		}
	}
	// A queue with no leader hangs its consumer's recovery, every time. That one
	// goes last, and the rest need not wait for it.
	slices.SortFunc(consumers, func(a, b *Consumer) int { return a.hangs - b.hangs })
	for _, consumer := range consumers {
		if consumer.hangs > 0 {
			p.announce()
		}
		if err := p.restoreConsumer(ctx, consumer); err != nil {
			if e, ok := errors.AsType[*amqp.Error](err); ok && e.Code == amqp.InternalError || errors.Is(err, context.DeadlineExceeded) {
				consumer.hangs++
			}
			return err
		}
	}
	return nil
}

// announce lets the calls that waited go on.
func (p *pass) announce() {
	var channels int
	var reconnected bool
	p.locked(func() {
		for ch := range p.channels {
			if !ch.ready {
				ch.ready = true
				channels++
			}
		}
		if reconnected = !p.ready; reconnected {
			p.reconnects++
		}
		p.ready, p.trouble = true, nil
		p.conn.broadcast()
	})
	if reconnected {
		p.emit(ConnectionRestored, "", nil)
		return
	}
	for range channels {
		p.emit(ChannelRestored, "", nil)
	}
}

// step runs f under the time limit of one step.
func (p *pass) step(ctx context.Context, f func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, p.conn.config.Timeout)
	defer cancel()
	return f(ctx)
}

// aside makes one call on the scratch channel.
func (p *pass) aside(ctx context.Context, f func(*amqp.Channel) error) error {
	return p.step(ctx, func(ctx context.Context) (err error) {
		if p.scratch == nil || p.scratch.IsClosed() {
			if p.scratch, err = p.newSession(ctx, p.socket); err != nil {
				return transient{err}
			}
		}
		return command(ctx, p.scratch, f)
	})
}

// judge records how restoring one thing went, and returns the error if it
// fails the whole pass. A refusal never does.
func (p *pass) judge(d *debt, what, name string, err error, patient bool) error {
	if err != nil {
		err = fmt.Errorf("restoring %s: %w", what, err)
		if refusal(err) == nil {
			return err
		}
	}
	again := false
	p.locked(func() {
		d.patience--
		if again = err != nil && patient && d.patience > 0 && !p.final; !again {
			*d = debt{refused: err}
		}
	})
	if again {
		p.absent = err
	} else if err != nil {
		p.emit(RecoveryRefused, name, err)
	}
	return nil
}

// fatal reports a refusal that closes the connection. What causes one has to be
// forgotten, or every reconnect would end the same way.
func fatal(err error) bool {
	e := refusal(err)
	return e != nil && !e.Recover
}

func (p *pass) restoreTopology(ctx context.Context) error {
	t := p.topology
	var exchanges map[string]*exchangeRecord
	var queues map[string]*queueRecord
	var bindings map[bindingKey]*bindingRecord
	p.locked(func() {
		exchanges, queues, bindings = maps.Clone(t.exchanges), maps.Clone(t.queues), maps.Clone(t.bindings)
	})
	// Only the supervisor changes these debts, so it may read them unlocked.
	pay := func(d *debt, what, name string, declare func() error, forget func()) error {
		if !d.due {
			return nil
		}
		err := declare()
		if fatal(err) {
			p.locked(forget)
		}
		return p.judge(d, what, name, err, absent(err))
	}
	for name, e := range exchanges {
		if err := pay(&e.debt, fmt.Sprintf("exchange %q", name), name,
			func() error { return p.aside(ctx, e.declare) }, func() { t.forgetExchange(name) }); err != nil {
			return err
		}
	}
	for name, q := range queues {
		if err := pay(&q.debt, fmt.Sprintf("queue %q", name), name,
			func() error { return p.restoreQueue(ctx, name, q) }, func() { t.forgetQueue(name) }); err != nil {
			return err
		}
	}
	for key, b := range bindings {
		if q := queues[b.Queue]; !b.due || q != nil && q.due {
			continue // its queue comes first
		}
		err := p.aside(ctx, b.bind(p.conn))
		if p.race(err, func() bool { return t.oweEnds(b) }) {
			return nil
		}
		if err := pay(&b.debt, "the binding of "+b.describe(), b.Queue+b.ToExchange,
			func() error { return err }, func() { delete(t.bindings, key) }); err != nil {
			return err
		}
	}
	return nil
}

func (p *pass) exists(ctx context.Context, queue string) error {
	return p.aside(ctx, func(raw *amqp.Channel) error {
		_, err := inspect(p.conn.QueueName(queue))(raw)
		return err
	})
}

func (p *pass) restoreQueue(ctx context.Context, first string, q *queueRecord) error {
	if q.Name == "" {
		// A server-named queue that has survived may hold messages.
		if err := p.exists(ctx, first); !absent(err) {
			return err
		}
	}
	names := make(chan string, 1)
	err := p.aside(ctx, func(raw *amqp.Channel) error {
		declared, err := q.declare(raw)
		names <- declared.Name
		return err
	})
	if err == nil && q.Name == "" {
		p.locked(func() {
			delete(p.topology.renamed, q.current)
			q.current = <-names
			p.topology.renamed[q.current] = first
		})
		p.emit(QueueRenamed, first, nil)
	}
	return err
}
