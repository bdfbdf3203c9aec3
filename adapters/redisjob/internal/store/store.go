// Package store is every command and script that redisjob sends to Redis. It
// treats entries as opaque.
package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"unicode"
	"unicode/utf8"

	"github.com/redis/go-redis/v9"
)

// ErrLayout matches the error for a partition count that is not the recorded one.
var ErrLayout = errors.New("the setting would strand jobs")

// A Store is one namespace. It is safe for concurrent use.
type Store struct {
	rdb        redis.UniversalClient
	namespace  string
	wanted     int // partitions, or 0 for whatever is recorded
	cluster    bool
	partitions atomic.Pointer[[]*Partition]
}

// A Partition is a set of keys that one script can reach.
type Partition struct {
	Index  int
	rdb    redis.UniversalClient
	prefix string
	keys   []string
	merger merger
}

const (
	defaultNamespace = "retry"
	maxPartitions    = 256
	maxName          = 512
)

// families are the words that start a key with a name in it. A namespace that
// contained one could reach into the keys of a shorter namespace.
var families = []string{"queue", "scheduled", "wake", "seen", "lease", "held", "interrupt", "receipt"}

// New checks its arguments, and does not touch the network.
func New(rdb redis.UniversalClient, namespace string, partitions int) (*Store, error) {
	namespace = cmp.Or(namespace, defaultNamespace)
	_, ring := rdb.(*redis.Ring)
	switch {
	case rdb == nil:
		return nil, errors.New("the Redis client is nil")
	case ring:
		return nil, errors.New("a redis.Ring moves keys when a shard is down, which would strand jobs")
	case partitions < 0 || partitions > maxPartitions:
		return nil, fmt.Errorf("the number of Partitions must be from 0 to %d, got %d", maxPartitions, partitions)
	case strings.ContainsAny(namespace, "{}"):
		return nil, fmt.Errorf("the Namespace %q has a brace, which Redis Cluster reads as a hash tag", namespace)
	}
	for _, word := range strings.Split(namespace, ":")[1:] {
		if slices.Contains(families, word) {
			return nil, fmt.Errorf("the Namespace %q has %q after a colon, so it could share keys with another", namespace, word)
		}
	}
	_, cluster := rdb.(*redis.ClusterClient)
	return &Store{rdb: rdb, namespace: namespace, wanted: partitions, cluster: cluster}, CheckName("Namespace", namespace)
}

// CheckName refuses text that would not come back unchanged from JSON, or that
// is unfit for a key or a log.
func CheckName(field, name string) error {
	switch {
	case name == "":
		return fmt.Errorf("the %s is empty", field)
	case len(name) > maxName:
		return fmt.Errorf("the %s has %d bytes, and the limit is %d", field, len(name), maxName)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return fmt.Errorf("the %s %q has a control character or is not UTF-8", field, name)
	}
	return nil
}

// Cluster reports whether the client is one for Redis Cluster.
func (s *Store) Cluster() bool { return s.cluster }

// Open returns the partitions, and records their number if this is the first
// use of the namespace.
func (s *Store) Open(ctx context.Context) ([]*Partition, error) {
	partitions, err := s.Find(ctx)
	if partitions != nil || err != nil {
		return partitions, err
	}
	if err := s.record(ctx, max(s.wanted, 1)); err != nil {
		return nil, err
	}
	if partitions, err = s.Find(ctx); partitions == nil && err == nil {
		err = errors.New("the record of the partitions vanished")
	}
	return partitions, err
}

// Find returns the partitions, or none if the namespace has never been used.
func (s *Store) Find(ctx context.Context) ([]*Partition, error) {
	if known := s.partitions.Load(); known != nil {
		return *known, nil
	}
	n, err := s.recorded(ctx, s.wanted)
	if n == 0 || err != nil {
		return nil, err
	}
	partitions := make([]*Partition, n)
	for i := range partitions {
		prefix := s.namespace + ":"
		if s.cluster || n > 1 {
			prefix = fmt.Sprintf("{%s:%d}:", s.namespace, i)
		}
		partitions[i] = &Partition{Index: i, rdb: s.rdb, prefix: prefix, keys: []string{prefix + "meta"}}
	}
	s.partitions.CompareAndSwap(nil, &partitions)
	return *s.partitions.Load(), nil
}

// Reassert writes the record of the partitions again if Redis has lost it, and
// reports one that has changed since [Store.Open].
func (s *Store) Reassert(ctx context.Context) error {
	inUse := len(*s.partitions.Load())
	if n, err := s.recorded(ctx, inUse); n > 0 || err != nil {
		return err
	}
	return s.record(ctx, inUse)
}

func (s *Store) layoutKey() string { return s.namespace + ":partitions" }

func (s *Store) record(ctx context.Context, n int) error {
	_, err := await(ctx, func() (bool, error) { return s.rdb.SetNX(ctx, s.layoutKey(), n, 0).Result() })
	return err
}

func (s *Store) recorded(ctx context.Context, wanted int) (int, error) {
	text, err := await(ctx, func() (string, error) { return s.rdb.Get(ctx, s.layoutKey()).Result() })
	if errors.Is(err, redis.Nil) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	n, err := strconv.Atoi(text)
	switch {
	case err != nil || n < 1 || n > maxPartitions:
		return 0, fmt.Errorf("%w: the key %q holds no partition count", ErrLayout, s.layoutKey())
	case wanted != 0 && wanted != n:
		return 0, fmt.Errorf("%w: Partitions is %d, and namespace %q has %d", ErrLayout, wanted, s.namespace, n)
	}
	return n, nil
}

// Pick returns the partition that a key belongs to. The hash is part of the
// stored format.
func Pick(partitions []*Partition, key string) *Partition {
	if len(partitions) == 1 {
		return partitions[0]
	}
	return partitions[crc32.ChecksumIEEE([]byte(key))%uint32(len(partitions))]
}

// node returns a client whose commands all go to the partition's primary.
func (p *Partition) node(ctx context.Context) (redis.UniversalClient, error) {
	if cluster, ok := p.rdb.(*redis.ClusterClient); ok {
		return cluster.MasterForKey(ctx, p.keys[0])
	}
	return p.rdb, nil
}

// Blockable says for each partition whether the client can spare a connection
// to block on. Half of each server's pool is kept for everything else.
func Blockable(ctx context.Context, partitions []*Partition) []bool {
	blockable, taken := make([]bool, len(partitions)), map[*redis.Client]int{}
	for i, p := range partitions {
		node, _ := await(ctx, func() (redis.UniversalClient, error) { return p.node(ctx) })
		client, _ := node.(*redis.Client)
		taken[client]++
		blockable[i] = client == nil || taken[client] <= client.Options().PoolSize/2
	}
	return blockable
}

// EvictionPolicy returns the server's maxmemory-policy, or "" if it does not
// say. It asks INFO, since hosted servers often refuse CONFIG.
func (p *Partition) EvictionPolicy(ctx context.Context) (string, error) {
	return await(ctx, func() (string, error) {
		node, err := p.node(ctx)
		if err != nil {
			return "", err
		}
		info, err := node.Info(ctx, "memory").Result()
		_, rest, _ := strings.Cut(info, "maxmemory_policy:")
		policy, _, _ := strings.Cut(rest, "\r")
		return policy, err
	})
}
