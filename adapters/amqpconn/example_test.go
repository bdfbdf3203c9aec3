package amqpconn_test

import (
	"context"
	"fmt"
	"log"

	"github.com/retry/retry/adapters/amqpconn"
)

func watch(ctx context.Context, urls []string) error {
	conn, err := amqpconn.Dial(ctx, amqpconn.Config{URLs: urls})
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	ch, err := conn.Channel(ctx)
	if err != nil {
		return err
	}
	q, err := ch.DeclareQueue(ctx, amqpconn.Queue{Exclusive: true})
	if err != nil {
		return err
	}
	if err := ch.Bind(ctx, amqpconn.Binding{Exchange: "amq.topic", Key: "prices.#", Queue: q.Name}); err != nil {
		return err
	}
	consumer, err := ch.Consume(ctx, amqpconn.Subscription{Queue: q.Name, AutoAck: true})
	if err != nil {
		return err
	}
	for d := range consumer.Deliveries() { // goes on across reconnects
		fmt.Println(string(d.Body))
	}
	return consumer.Err()
}

func Example() {
	log.Print(watch(context.Background(), []string{"amqp://app:secret@rabbit-1.example/", "amqp://app:secret@rabbit-2.example/"}))
}
