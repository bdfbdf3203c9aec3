// Package attempt holds the context node that a template makes for each
// attempt and that package synccontext reads.
package attempt

import (
	"context"
	"sync"
	"sync/atomic"
)

// Node is the context of one attempt. Callers keep contexts, so a node is
// never changed or reused. Keep it small: it is the one allocation of a call
// that succeeds.
type Node struct {
	context.Context
	Name   string
	Number int
	// Retry is nil in the first node of an execution.
	Retry  *Retry
	values atomic.Pointer[sync.Map]
}

// Retry is what only the later attempts of an execution have.
type Retry struct {
	Previous error
	// First owns the values. Linking to it, not to the attempt before, keeps
	// memory constant however many attempts there are.
	First *Node
}

// Next returns the node that follows n in the same execution.
func (n *Node) Next(number int, previous error) *Node {
	both := &struct {
		node  Node
		retry Retry
	}{}
	both.node.Context, both.node.Name, both.node.Number, both.node.Retry = n.Context, n.Name, number, &both.retry
	both.retry.Previous, both.retry.First = previous, n.first()
	return &both.node
}

func (n *Node) first() *Node {
	if n.Retry != nil {
		return n.Retry.First
	}
	return n
}

// Values returns the map that all attempts of the execution share.
func (n *Node) Values() *sync.Map {
	values := &n.first().values
	if values.Load() == nil {
		values.CompareAndSwap(nil, new(sync.Map))
	}
	return values.Load()
}

type key struct{}

// Value implements [context.Context].
func (n *Node) Value(k any) any {
	if _, ok := k.(key); ok {
		return n
	}
	return n.Context.Value(k)
}

// From returns the innermost node in ctx, or nil.
func From(ctx context.Context) *Node {
	n, _ := ctx.Value(key{}).(*Node)
	return n
}
