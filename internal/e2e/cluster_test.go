//go:build cluster

package e2e

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/adapters/amqpconn"
	"github.com/retry/retry/adapters/amqpretry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/internal/amqptest"
	"github.com/retry/retry/internal/testserver"
)

func TestLosingOneOfThreeRabbitMQNodesLosesNoMessage(t *testing.T) {
	first, err := amqptest.Start(t.Context(), amqptest.Options{})
	if errors.Is(err, amqptest.ErrNotInstalled) {
		testserver.Missing(t, err)
	}
	require.NoError(t, err)
	defer first.Stop()
	urls := []string{first.URL()}
	for range 2 {
		node, err := first.AddNode(t.Context())
		require.NoError(t, err)
		defer node.Stop()
		urls = append(urls, node.URL())
	}

	// The first node has the connections, and so leads every queue.
	conn, err := amqpconn.Dial(t.Context(), amqpconn.Config{URLs: urls, Logger: quiet})
	require.NoError(t, err)
	defer conn.Close(t.Context())
	topology := amqpretry.Topology{Levels: 7}
	require.NoError(t, amqpretry.DeclareQueue(t.Context(), conn, topology, amqpretry.Queue{Name: "work"}))
	publisher, err := amqpretry.NewPublisher(t.Context(), conn, amqpretry.PublisherConfig{})
	require.NoError(t, err)

	var mu sync.Mutex
	done := map[string]bool{}
	consumer, err := amqpretry.NewConsumer(conn, amqpretry.ConsumerConfig{
		Topology: topology, Queue: "work", Logger: quiet, Template: &retry.Template{BackOff: backoff.Fixed(1270 * time.Millisecond)},
		Handler: func(_ context.Context, m *amqpretry.Message) error {
			if m.Attempt == 1 {
				return errDown
			}
			mu.Lock()
			defer mu.Unlock()
			done[m.ID] = true
			return nil
		},
		OnDeath: func(_ context.Context, d amqpretry.Dead) { t.Errorf("message %s died: %s", d.ID, d.Reason) },
	})
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() { assert.NoError(t, consumer.Run(ctx)) })

	const messages = 400
	for i := range messages {
		if i == messages/2 {
			first.Kill() // with retries waiting in the levels
		}
		require.NoError(t, (&retry.Template{BackOff: backoff.Fixed(time.Second)}).Execute(ctx, func(ctx context.Context) error {
			_, err := publisher.Publish(ctx, amqpretry.Message{ID: strconv.Itoa(i), RoutingKey: "work"})
			return err
		}))
	}
	if strings.HasPrefix(first.Version, "3.") {
		// A level whose leader was lost may forward nothing until that node is back.
		require.NoError(t, first.Restart(ctx))
	}
	amqptest.Eventually(t, "every message succeeds", func() bool {
		mu.Lock()
		defer mu.Unlock()
		return len(done) == messages
	})
	assert.NotEqual(t, first.Addr, conn.Health().Addr)
}
