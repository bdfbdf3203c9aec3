package amqpretry

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/retry/retry/adapters/amqpconn"
)

// Declare declares the topology: its exchanges, the levels in which retries
// wait, and the queue in which they are parked if their work queue is gone. It
// can be repeated. Consumers and [DeclareQueue] do it too.
func Declare(ctx context.Context, conn *amqpconn.Conn, t Topology) error {
	t, err := t.resolve()
	if err != nil {
		return err
	}
	return t.shared().declare(ctx, conn)
}

// DeclareQueue declares the topology and a work queue in it, with its bindings,
// "<name>.dead" and "<name>.suspect". It can be repeated.
//
// The queue is a quorum queue with a delivery limit, and whatever the broker
// itself gives up on goes to the dead queue too.
func DeclareQueue(ctx context.Context, conn *amqpconn.Conn, t Topology, q Queue) error {
	t, err := t.resolve()
	if err != nil {
		return err
	}
	p, err := t.withQueue(q)
	if err != nil {
		return err
	}
	return p.declare(ctx, conn)
}

func (p plan) declare(ctx context.Context, conn *amqpconn.Conn) error {
	return withChannel(ctx, conn, func(ch *amqpconn.Channel) error {
		for _, e := range p.exchanges {
			if err := ch.DeclareExchange(ctx, e); err != nil {
				return err
			}
		}
		for _, q := range p.queues {
			if _, err := ch.DeclareQueue(ctx, q); err != nil {
				return err
			}
		}
		for _, b := range p.bindings {
			if err := ch.Bind(ctx, b); err != nil {
				return err
			}
		}
		return nil
	})
}

// RemoveOptions says what [Remove] deletes.
type RemoveOptions struct {
	// Queues are work queues to delete, with their dead and suspect queues.
	Queues []string
	// LevelsOnly deletes only the queues and exchanges of RetryQueuePrefix, and
	// leaves what other prefixes share. Queues must then be empty.
	LevelsOnly bool
	// Force deletes queues that hold messages, and the messages with them.
	Force bool
}

// Remove deletes the topology, and can be repeated. Stop its consumers and
// publishers first: a message that is being handled, or is passing between two
// levels, cannot be counted. Without Force, it deletes nothing if one of the
// queues holds messages, and the error matches [ErrNotEmpty].
//
// It deletes the message, retry and dead exchanges and the parking queue even
// if a topology with another RetryQueuePrefix still uses them, which strands
// that one's retries. To retire a prefix, set LevelsOnly.
func Remove(ctx context.Context, conn *amqpconn.Conn, t Topology, options RemoveOptions) error {
	t, err := t.resolve()
	if err != nil {
		return err
	}
	if options.LevelsOnly && len(options.Queues) > 0 {
		return errors.New("amqpretry: LevelsOnly and Queues are both set")
	}
	// In the order in which messages move, so that one that moves meanwhile is
	// still ahead of the count.
	var queues []string
	for k := t.Levels - 1; k >= 0; k-- {
		queues = append(queues, t.level(k))
	}
	exchanges := slices.Clone(queues) // a level's exchange has its queue's name
	if !options.LevelsOnly {
		queues, exchanges = append(queues, t.parked()), nil
		for _, e := range t.shared().exchanges {
			exchanges = append(exchanges, e.Name)
		}
	}
	for _, name := range options.Queues {
		if err := checkQueueName(name); err != nil {
			return err
		}
		queues = append(queues, name, name+suspectSuffix, name+deadSuffix)
	}
	return withChannel(ctx, conn, func(ch *amqpconn.Channel) error {
		for i := 0; i < len(queues) && !options.Force; i++ {
			n, err := depth(ctx, ch, queues[i])
			if err != nil {
				return err
			}
			if n > 0 {
				return fmt.Errorf("%w: %q holds %d; set Force to delete them", ErrNotEmpty, queues[i], n)
			}
		}
		for _, name := range queues {
			if err := ch.DeleteQueue(ctx, name); err != nil {
				return err
			}
		}
		for _, name := range exchanges {
			if strings.HasPrefix(name, "amq.") {
				continue // the broker's own
			}
			if err := ch.DeleteExchange(ctx, name); err != nil {
				return err
			}
		}
		return nil
	})
}

// depth returns a queue's ready messages, and 0 if it does not exist.
func depth(ctx context.Context, ch *amqpconn.Channel, queue string) (int, error) {
	q, err := ch.InspectQueue(ctx, queue)
	if missing(err) {
		return 0, nil
	}
	return q.Messages, err
}

func missing(err error) bool {
	e, ok := errors.AsType[*amqp.Error](err)
	return ok && e.Code == amqp.NotFound
}

// notFound makes the broker's 404 match ErrNotFound.
func notFound(err error) error {
	if missing(err) {
		return fmt.Errorf("%w: %w", ErrNotFound, err)
	}
	return err
}

var errNoConn = errors.New("amqpretry: the connection is nil")

func withChannel(ctx context.Context, conn *amqpconn.Conn, f func(*amqpconn.Channel) error) error {
	if conn == nil {
		return errNoConn
	}
	ch, err := conn.Channel(ctx)
	if err != nil {
		return err
	}
	defer ch.Close(ctx) // it finishes in the background if ctx has ended
	return f(ch)
}

// lastCall is how long the broker gets for tidying up after a context has ended.
const lastCall = 5 * time.Second

func afterwards(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), lastCall)
}
