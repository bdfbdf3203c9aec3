package amqpconn

import (
	"context"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"
)

// reopen returns the channel's session, a new one if need be, or nil if the
// channel has been closed meanwhile.
func (p *pass) reopen(ctx context.Context, ch *Channel) (s *session, err error) {
	var closed, wasReady bool
	var prefetch int
	p.locked(func() { s, closed, wasReady, prefetch = ch.session, ch.closed, ch.ready, ch.prefetch })
	if closed {
		return nil, nil
	}
	if !s.IsClosed() {
		return s, nil
	}
	p.locked(func() { ch.ready = false })
	if wasReady && s.socket == p.socket && !p.socket.raw.IsClosed() && wait(ctx, s.done) == nil {
		p.emit(ChannelLost, "", s.cause)
	}
	err = p.step(ctx, func(ctx context.Context) (err error) {
		if s, err = p.newSession(ctx, p.socket); err != nil {
			return err
		}
		if err = command(ctx, s, qos(prefetch)); err != nil {
			p.conn.tasks.Go(s.close)
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("restoring a channel: %w", err)
	}
	p.locked(func() {
		if closed = ch.closed; !closed {
			ch.session = s
		}
	})
	if closed {
		p.conn.tasks.Go(s.close)
		return nil, nil
	}
	return s, nil
}

func (p *pass) restoreConsumer(ctx context.Context, c *Consumer) error {
	queue := c.sub.Queue
	var record debt
	var finished bool
	p.locked(func() {
		if q := p.topology.queues[queue]; q != nil {
			record = q.debt
		}
		finished = c.finished
	})
	if finished || record.due { // the queue has more tries coming
		return nil
	}
	err := record.refused
	if err == nil {
		err = p.exists(ctx, queue)
	}
	if err == nil {
		if err = p.resubscribe(ctx, c); err == nil {
			return nil
		}
	}
	if record.refused == nil && p.race(err, func() bool { return p.topology.oweQueue(queue, p.conn.config.RefusalAttempts) }) {
		return nil
	}
	// The broker may not yet have missed our own exclusive consumer.
	e := refusal(err)
	patient := record.refused == nil && (absent(err) || e != nil && e.Code == amqp.AccessRefused && c.sub.Exclusive)
	if err := p.judge(&c.debt, fmt.Sprintf("the consumer of queue %q", queue), queue, err, patient); err != nil {
		return err
	}
	p.locked(func() {
		if c.refused != nil {
			c.finish(fmt.Errorf("amqpconn: %w", c.refused))
		}
	})
	return nil
}

func (p *pass) resubscribe(ctx context.Context, c *Consumer) error {
	s, err := p.reopen(ctx, c.channel)
	if s == nil {
		return err
	}
	var prefetch int
	p.locked(func() { prefetch = c.channel.prefetch })
	return p.step(ctx, func(ctx context.Context) error {
		// Each consumer keeps the limit that it was started under.
		if c.prefetch != prefetch {
			if err := command(ctx, s, qos(c.prefetch)); err != nil {
				return err
			}
		}
		deliveries, err := c.subscribe(ctx, s)
		if err != nil {
			return err
		}
		p.locked(func() { c.attach(s, deliveries) })
		p.emit(ConsumerRestored, c.sub.Queue, nil)
		if c.prefetch != prefetch {
			return command(ctx, s, qos(prefetch))
		}
		return nil
	})
}
