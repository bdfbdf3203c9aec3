package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
)

// connect sets s.rdb, and says which server it is.
func (s *shop) connect(ctx context.Context, url string) (disconnect func(), err error) {
	if url == "" {
		embedded, err := miniredis.Run()
		if err != nil {
			return nil, err
		}
		s.out.Print("Using an embedded miniredis. Set REDIS_URL to use a real server.")
		s.rdb = redis.NewClient(&redis.Options{Addr: embedded.Addr()})
		return func() { s.rdb.Close(); embedded.Close() }, nil
	}

	options, err := redis.ParseURL(url)
	if err != nil { // its text may quote the password
		return nil, errors.New("REDIS_URL is not of the form redis://user:password@host:port/db")
	}
	s.out.Printf("Using the Redis at %s, from REDIS_URL.", options.Addr)
	s.rdb = redis.NewClient(options)
	if err := s.rdb.Ping(ctx).Err(); err != nil {
		s.rdb.Close()
		return nil, fmt.Errorf("cannot use that server: %w", err)
	}
	return func() {
		for key := range s.rdb.Scan(ctx, 0, s.namespace+":*", 1000).Iterator().Vals(ctx) {
			s.rdb.Del(ctx, key)
		}
		s.rdb.Close()
	}, nil
}
