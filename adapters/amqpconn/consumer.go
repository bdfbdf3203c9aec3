package amqpconn

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A Subscription says what to consume, and how.
type Subscription struct {
	// Queue is required.
	Queue string
	// Tag is what the broker lists the consumer as. If empty, one is made up.
	Tag string
	// AutoAck has the broker forget each message as it sends it, so those on
	// their way are lost with the connection.
	AutoAck bool
	// Exclusive keeps other consumers off the queue.
	Exclusive bool
	// EndOnCancel ends the consumer with [ErrCancelled] when the broker cancels
	// it, as it does when the queue is deleted. By default the consumer is
	// restored, and so is its queue if this connection declared it.
	EndOnCancel bool
	// Args are the optional arguments.
	Args amqp.Table
}

// A Consumer is a subscription that outlives channels and connections.
type Consumer struct {
	channel  *Channel
	sub      Subscription
	prefetch int
	out      chan amqp.Delivery

	debt
	session  *session // where it was last started
	hangs    int      // recoveries in a row in which its queue did not answer
	feeds    int      // goroutines that may still send on out
	finished bool
	err      error
}

// Consume starts a consumer. ctx limits this call only.
func (ch *Channel) Consume(ctx context.Context, sub Subscription) (*Consumer, error) {
	if sub.Tag == "" {
		sub.Tag = "amqpconn-" + rand.Text()
	}
	invalid := errors.Join(checkQueue(sub.Queue), checkArgs(sub.Args, sub.Tag))
	if invalid == nil {
		sub.Args = remembered(sub.Args)
	}
	c := &Consumer{channel: ch, sub: sub, out: make(chan amqp.Delivery)}
	var on *session
	var deliveries <-chan amqp.Delivery
	err := ch.change(ctx, fmt.Sprintf("consuming from queue %q", sub.Queue), invalid,
		func(ctx context.Context, s *session) (err error) {
			if ch.hasTag(sub.Tag) { // the broker would close the connection
				return fmt.Errorf("the channel already has a consumer with tag %q", sub.Tag)
			}
			on = s
			deliveries, err = c.subscribe(ctx, s)
			return err
		},
		func(t *topology) {
			c.sub.Queue, c.prefetch = t.first(sub.Queue), ch.prefetch
			ch.consumers[c] = struct{}{}
			if ch.closed {
				c.finish(ErrClosed)
			}
			c.attach(on, deliveries)
		})
	if err != nil {
		return nil, err
	}
	return c, nil
}

func (ch *Channel) hasTag(tag string) bool {
	ch.link.conn.mu.Lock()
	defer ch.link.conn.mu.Unlock()
	for c := range ch.consumers {
		if c.sub.Tag == tag {
			return true
		}
	}
	return false
}

// Deliveries returns the messages. It stays open across recoveries, and is
// closed when the consumer has ended: then see [Consumer.Err].
//
// A delivery is tied to the channel that it came on. Once that is lost,
// settling it returns [ErrStale] and never touches another message.
func (c *Consumer) Deliveries() <-chan amqp.Delivery { return c.out }

// Err says why the consumer ended: the broker's refusal to restore it,
// [ErrCancelled], or [ErrClosed] with the connection. It is nil before that,
// and after [Consumer.Cancel] or [Channel.Close].
func (c *Consumer) Err() error {
	c.channel.link.conn.mu.Lock()
	defer c.channel.link.conn.mu.Unlock()
	return c.err
}

// Cancel ends the consumer. What the broker has already sent still comes out of
// Deliveries: read it to its end, or close the channel. If ctx ends first,
// cancelling goes on in the background.
func (c *Consumer) Cancel(ctx context.Context) error {
	conn := c.channel.link.conn
	conn.mu.Lock()
	s, finished := c.session, c.finished
	c.finish(nil)
	conn.mu.Unlock()
	if finished {
		return nil
	}
	_, err := interruptible(ctx, &conn.tasks, func() (none, error) {
		s.turn <- struct{}{}
		defer s.turn.give()
		_ = s.raw.Cancel(c.sub.Tag, false) // if it fails, the consumer went with the channel
		return none{}, nil
	}, nil)
	if err != nil {
		return fmt.Errorf("amqpconn: cancelling a consumer: %w", err)
	}
	return nil
}

// subscribe starts the consumer on the broker. If ctx ends first it is
// cancelled again before the channel's next request, which may be a repeat
// with the same tag.
func (c *Consumer) subscribe(ctx context.Context, s *session) (<-chan amqp.Delivery, error) {
	sub, conn := c.sub, c.channel.link.conn
	if err := s.turn.take(ctx); err != nil {
		return nil, err
	}
	deliveries, err := interruptible(ctx, &conn.tasks, func() (<-chan amqp.Delivery, error) {
		deliveries, err := s.raw.Consume(conn.QueueName(sub.Queue), sub.Tag, sub.AutoAck, sub.Exclusive, false, false, sub.Args)
		if err != nil {
			s.turn.give()
		}
		return deliveries, err
	}, func(late <-chan amqp.Delivery) { giveBack(s, sub, late) })
	if err == nil {
		s.turn.give()
	}
	return deliveries, err
}

// giveBack undoes a subscription that nobody reads, and ends the session's turn.
func giveBack(s *session, sub Subscription, deliveries <-chan amqp.Delivery) {
	_ = s.raw.Cancel(sub.Tag, false) // a failure closes deliveries too
	s.turn.give()
	for d := range deliveries {
		if !sub.AutoAck {
			_ = s.Reject(d.DeliveryTag, true) // a failure returns it too
		}
	}
}

// attach has deliveries feed the consumer. The caller holds the mutex.
func (c *Consumer) attach(s *session, deliveries <-chan amqp.Delivery) {
	tasks := &c.channel.link.conn.tasks
	if c.finished {
		tasks.Go(func() {
			s.turn <- struct{}{}
			giveBack(s, c.sub, deliveries)
		})
		return
	}
	c.session, c.debt, c.hangs = s, debt{}, 0
	c.feeds++
	tasks.Go(func() { c.feed(s, deliveries) })
}

func (c *Consumer) feed(s *session, deliveries <-chan amqp.Delivery) {
	for d := range deliveries {
		d.Acknowledger = s
		select {
		case c.out <- d:
		case <-s.done: // the broker has taken it back
		}
	}
	l := c.channel.link
	l.conn.mu.Lock()
	if c.feeds--; c.finished && c.feeds == 0 {
		close(c.out)
	}
	cancelled := !c.finished && !s.IsClosed()
	if cancelled && c.sub.EndOnCancel {
		// Nor is a queue that someone deleted to come back at the next reconnect.
		l.topology.forgetQueue(c.sub.Queue)
		c.finish(fmt.Errorf("%w by the broker, on queue %q", ErrCancelled, c.sub.Queue))
	} else if cancelled {
		c.owe(1)
	}
	l.conn.mu.Unlock()
	if cancelled {
		l.emit(ConsumerCancelled, c.sub.Queue, nil)
		l.rouse()
	}
}

// finish takes the consumer out of recovery. The caller holds the mutex.
func (c *Consumer) finish(err error) {
	if c.finished {
		return
	}
	c.finished, c.err = true, err
	delete(c.channel.consumers, c)
	if c.feeds == 0 {
		close(c.out)
	}
	// The broker removes an auto-delete queue with its last consumer.
	l := c.channel.link
	if q := l.topology.queues[c.sub.Queue]; q != nil && q.AutoDelete && len(l.consumersOf(c.sub.Queue)) == 0 {
		l.topology.forgetQueue(c.sub.Queue)
	}
}

func (l *link) consumersOf(queue string) (found []*Consumer) {
	for ch := range l.channels {
		for c := range ch.consumers {
			if c.sub.Queue == queue {
				found = append(found, c)
			}
		}
	}
	return found
}
