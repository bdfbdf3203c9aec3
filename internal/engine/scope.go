package engine

import (
	"maps"
	"math"
	"math/rand/v2"

	"github.com/retry/retry/internal/guard"
)

// Scope is the private side of one decision. It travels inside retry.Failure,
// so it passes through users' wrappers without their knowing.
type Scope struct {
	// Guards are the ones that the template knows of.
	Guards guard.Set
	// Before holds the failures per rule up to this one. It belongs to the
	// caller's State and is never written. After is nil until a rule counts.
	Before, After map[string]int
	// Draw, if set, replaces the random source. It returns a value in [0, n].
	Draw func(n uint64) uint64
}

// Count counts this failure for a rule and returns the rule's total. Counting
// it again changes nothing, so a policy may appear twice in a tree.
func (s *Scope) Count(rule string) int {
	if s.After == nil {
		s.After = make(map[string]int, len(s.Before)+1)
		maps.Copy(s.After, s.Before)
	}
	s.After[rule] = Increment(s.Before[rule])
	return s.After[rule]
}

// Increment adds one to a count without overflowing it.
func Increment(n int) int { return min(n, math.MaxInt-1) + 1 }

// Carrier is embedded in retry.Failure. Its methods are unexported, so it adds
// nothing to the public API.
type Carrier struct{ scope *Scope }

func (c Carrier) get() *Scope   { return c.scope }
func (c *Carrier) set(s *Scope) { c.scope = s }

// Carrying is a struct that embeds a [Carrier].
type Carrying interface{ get() *Scope }

// Carry returns a Carrier that holds s.
func Carry(s *Scope) Carrier { return Carrier{s} }

// ScopeOf returns the scope in f, which is nil if no template made one.
func ScopeOf[F Carrying](f F) *Scope { return f.get() }

// SetDraw makes every stock back-off that receives *f draw from draw.
func SetDraw(f interface{ set(*Scope) }, draw func(n uint64) uint64) { f.set(&Scope{Draw: draw}) }

// Draw returns a value in [0, n], where n < 1<<63, from the source of f.
func Draw[F Carrying](f F, n uint64) uint64 {
	if s := f.get(); s != nil && s.Draw != nil {
		return s.Draw(n)
	}
	return rand.Uint64N(n + 1)
}
