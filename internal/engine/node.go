// Package engine is what the stock policies and back-offs tell a template
// beyond their one public method, and what it hands them in return.
//
// The root package imports this one, so its types appear here as parameters:
// F is retry.Failure and V is retry.Verdict.
package engine

import (
	"fmt"
	"slices"

	"github.com/retry/retry/internal/guard"
)

// Traits are the facts about a policy tree that a template needs before the
// first attempt. They are gathered once, when the tree is built.
type Traits struct {
	Guards guard.Set
	Rules  []*Rule
	// Clock is set if a decision may read the elapsed time.
	Clock bool
	// Scoped is set if a decision may need a [Scope].
	Scoped bool
	// Patient, at the root of a tree, waits for open breakers.
	Patient bool
}

// Rule is the identity of one rule of a per-error policy.
type Rule struct {
	Name  string
	Match func(error) bool
}

// Node is every stock policy. Being one concrete type, it lets a template find
// the traits with a single comparison.
type Node[F, V any] struct {
	Traits
	Func func(F) V
}

// Decide implements retry.Policy.
func (n *Node[F, V]) Decide(f F) V { return n.Func(f) }

// Policy is retry.Policy.
type Policy[F, V any] interface{ Decide(F) V }

// Opaque is what must be assumed of a policy that a user wrote.
var Opaque = Traits{Clock: true, Scoped: true}

// TraitsOf returns the traits of p, which the caller must not change.
func TraitsOf[F, V any](p Policy[F, V]) *Traits {
	if n, ok := p.(*Node[F, V]); ok {
		return &n.Traits
	}
	return &Opaque
}

// Add merges the traits of a child into t. A guard or rule that appears twice
// in a tree is kept once. It panics if two different rules share a name.
func (t *Traits) Add(child *Traits) {
	t.Clock = t.Clock || child.Clock
	t.Scoped = t.Scoped || child.Scoped
	for _, g := range child.Guards {
		if !slices.Contains(t.Guards, g) {
			t.Guards = append(t.Guards, g)
		}
	}
	for _, rule := range child.Rules {
		switch i := slices.IndexFunc(t.Rules, func(r *Rule) bool { return r.Name == rule.Name }); {
		case i < 0:
			t.Rules = append(t.Rules, rule)
		case t.Rules[i] != rule:
			panic(fmt.Sprintf("policy.ByError: Name %q belongs to two different rules", rule.Name))
		}
	}
}

// Guarded returns a policy that decides like delegate and brings g with it.
// what names the guard in the panic that reports it hidden.
func Guarded[F Carrying, V any](g guard.Guard, what string, delegate Policy[F, V]) *Node[F, V] {
	n := &Node[F, V]{Traits: Traits{Guards: guard.Set{g}, Scoped: true}}
	n.Add(TraitsOf(delegate))
	n.Func = func(f F) V {
		if scope := ScopeOf(f); scope == nil || !slices.Contains(scope.Guards, g) {
			panic("retry: a " + what + " is hidden from its template by a hand-written policy, " +
				"so it protects nothing; build that policy with policy.Wrap and pass the Failure on")
		}
		return delegate.Decide(f)
	}
	return n
}

// BackOff is every stock back-off that does not read the elapsed time.
type BackOff[F, D any] func(F) D

// Wait implements retry.BackOff.
func (b BackOff[F, D]) Wait(f F) D { return b(f) }
