// Package lru keeps one value per key in bounded memory.
package lru

import (
	"container/list"
	"strings"
	"sync"
)

// Cache forgets the key that was used longest ago. The zero value is empty and
// safe for concurrent use.
type Cache[V any] struct {
	mu    sync.Mutex
	byKey map[string]*list.Element
	order list.List // of entry[V], most recent first
}

type entry[V any] struct {
	key   string
	value V
}

// Get returns the value for key, keeping at most limit keys. create runs
// outside the lock, as it may be a user's code; if callers race, all of them
// get the first value to be stored.
func (c *Cache[V]) Get(key string, limit int, create func(key string) V) V {
	c.mu.Lock()
	value, ok := c.touch(key)
	c.mu.Unlock()
	if ok {
		return value
	}

	key = strings.Clone(key) // it may be a slice of something large
	value = create(key)

	c.mu.Lock()
	defer c.mu.Unlock()
	if first, ok := c.touch(key); ok {
		return first
	}
	if c.byKey == nil {
		c.byKey = map[string]*list.Element{}
	}
	c.byKey[key] = c.order.PushFront(entry[V]{key, value})
	for c.order.Len() > limit {
		delete(c.byKey, c.order.Remove(c.order.Back()).(entry[V]).key)
	}
	return value
}

func (c *Cache[V]) touch(key string) (value V, ok bool) {
	element, ok := c.byKey[key]
	if !ok {
		return value, false
	}
	c.order.MoveToFront(element)
	return element.Value.(entry[V]).value, true
}
