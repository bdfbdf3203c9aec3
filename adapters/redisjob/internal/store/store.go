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

// Closed reports whether the client itself is closed. One call can get the same
// error from a Cluster node that the client has just dropped.
func (s *Store) Closed(ctx context.Context) bool {
	_, err := await(ctx, s.rdb, func() (string, error) { return s.rdb.Ping(ctx).Result() })
	return errors.Is(err, redis.ErrClosed)
}

// Open returns the partitions, and records their number if this is the first
// use of the namespace.
func (s *Store) Open(ctx context.Context) ([]*Partition, error) {
	partitions, err := s.Find(ctx)
	if partitions != nil || err != nil {
		return partitions, err
	}
	if err := s.record(ctx, layout{max(s.wanted, 1), s.cluster || s.wanted > 1}); err != nil {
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
	l, err := s.recorded(ctx, s.wanted)
	if l.partitions == 0 || err != nil {
		return nil, err
	}
	partitions := make([]*Partition, l.partitions)
	for i := range partitions {
		prefix := s.namespace + ":"
		if l.tagged {
			prefix = fmt.Sprintf("{%s:%d}:", s.namespace, i)
		}
		partitions[i] = &Partition{Index: i, rdb: s.rdb, prefix: prefix, keys: []string{prefix + "meta", prefix + absentKey}}
	}
	s.partitions.CompareAndSwap(nil, &partitions)
	return *s.partitions.Load(), nil
}

// Reassert writes the record of the partitions again if Redis has lost it, and
// reports one that has changed since [Store.Open].
func (s *Store) Reassert(ctx context.Context) error {
	partitions := *s.partitions.Load()
	inUse := layout{len(partitions), strings.HasPrefix(partitions[0].prefix, "{")}
	switch l, err := s.recorded(ctx, inUse.partitions); {
	case err != nil, l == inUse:
		return err
	case l.partitions > 0:
		return fmt.Errorf("%w: the key %q has changed from %v to %v", ErrLayout, s.layoutKey(), inUse, l)
	}
	return s.record(ctx, inUse)
}

func (s *Store) layoutKey() string { return s.namespace + ":partitions" }

// A layout is how a namespace names its keys. It is recorded whole, because the
// kind of client is no guide: go-redis also serves Sentinel with a ClusterClient.
type layout struct {
	partitions int
	tagged     bool // always, with several partitions
}

func (l layout) String() string {
	if l == (layout{1, true}) {
		return "{1}"
	}
	return strconv.Itoa(l.partitions)
}

func (s *Store) record(ctx context.Context, l layout) error {
	_, err := await(ctx, s.rdb, func() (bool, error) { return s.rdb.SetNX(ctx, s.layoutKey(), l.String(), 0).Result() })
	return err
}

// recorded returns the zero layout if there is no record.
func (s *Store) recorded(ctx context.Context, wanted int) (layout, error) {
	text, err := await(ctx, s.rdb, func() (string, error) { return s.rdb.Get(ctx, s.layoutKey()).Result() })
	if errors.Is(err, redis.Nil) {
		return layout{}, nil
	} else if err != nil {
		return layout{}, err
	}
	n, err := strconv.Atoi(strings.Trim(text, "{}"))
	switch {
	case err != nil || n < 1 || n > maxPartitions:
		return layout{}, fmt.Errorf("%w: the key %q holds no partition count", ErrLayout, s.layoutKey())
	case wanted != 0 && wanted != n:
		return layout{}, fmt.Errorf("%w: Partitions is %d, and namespace %q has %d", ErrLayout, wanted, s.namespace, n)
	}
	return layout{n, n > 1 || text[0] == '{'}, nil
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
		node, _ := await(ctx, p.rdb, func() (redis.UniversalClient, error) { return p.node(ctx) })
		client, _ := node.(*redis.Client)
		taken[client]++
		blockable[i] = client == nil || taken[client] <= client.Options().PoolSize/2
	}
	return blockable
}

// EvictionPolicy returns the server's maxmemory-policy, or "" if it does not
// say. It asks INFO, since hosted servers often refuse CONFIG.
func (p *Partition) EvictionPolicy(ctx context.Context) (string, error) {
	return await(ctx, p.rdb, func() (string, error) {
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
