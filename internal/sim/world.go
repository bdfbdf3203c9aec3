// Package sim simulates clients and a server as discrete events on a virtual
// clock. The clients run the library's real policies, back-offs, breakers and
// budgets. A run depends on its settings and seed alone.
package sim

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"
)

// maxEvents ends a run in which retries never do, after some tens of seconds.
const maxEvents = 100_000_000

var errRunaway = errors.New("the simulation passed 100 million events; limit the attempts, add a back-off, or simulate less")

// world is the clock and the events that are still to come.
type world struct {
	now    time.Duration
	random *rand.Rand
	events []event // a binary heap; container/heap would allocate for each
	issued uint64
}

type event struct {
	at  time.Duration
	seq uint64 // keeps simultaneous events in the order of scheduling
	do  func()
}

func (e *event) before(other *event) bool {
	return e.at < other.at || e.at == other.at && e.seq < other.seq
}

// stream returns one of a seed's independent sources.
func stream(seed, n uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, n)) }

// epoch is any time but zero, which would ask the guards to read the real clock.
var epoch = time.Unix(1e9, 0)

func (w *world) time() time.Time { return epoch.Add(w.now) }

const forever = time.Duration(1<<63 - 1)

// after schedules do.
func (w *world) after(d time.Duration, do func()) {
	w.issued++
	w.events = append(w.events, event{w.now + min(d, forever-w.now), w.issued, do})
	for i := len(w.events) - 1; i > 0 && w.events[i].before(&w.events[(i-1)/2]); i = (i - 1) / 2 {
		w.events[i], w.events[(i-1)/2] = w.events[(i-1)/2], w.events[i]
	}
}

func (w *world) pop() event {
	first, last := w.events[0], len(w.events)-1
	w.events[0], w.events[last] = w.events[last], event{}
	w.events = w.events[:last]
	for i := 0; ; {
		child := 2*i + 1
		if child+1 < last && w.events[child+1].before(&w.events[child]) {
			child++
		}
		if child >= last || !w.events[child].before(&w.events[i]) {
			return first
		}
		w.events[i], w.events[child], i = w.events[child], w.events[i], child
	}
}

// run carries out the events before end.
func (w *world) run(ctx context.Context, end time.Duration) error {
	for n := 0; len(w.events) > 0 && w.events[0].at < end; n++ {
		if n%4096 == 0 && ctx.Err() != nil {
			return ctx.Err()
		}
		if w.issued > maxEvents {
			return errRunaway
		}
		e := w.pop()
		w.now = e.at
		e.do()
	}
	return nil
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
