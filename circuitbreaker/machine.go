package circuitbreaker

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/retry/retry/internal/guard"
)

// machine is a breaker's state machine, and its guard.
//
// Tickets come from one counter. Each change of state starts an epoch by taking
// a number, which is the ticket of every call admitted while closed; each probe
// takes its own. A ticket below the epoch is stale, and its outcome is ignored.
type machine struct {
	config Config
	// summary lets healthy traffic pass without the lock or the clock. It is
	// epoch<<2 with the bits below.
	summary atomic.Uint64

	mu         sync.Mutex
	state      State
	epoch      guard.Ticket
	issued     guard.Ticket
	tally      tally     // while closed
	probeAt    time.Time // while open
	probes     []probe   // in flight, while half-open
	passed     int       // probes that succeeded
	changes    []Change  // not yet heard by OnChange
	announcing bool
}

const (
	closedBit  = 1 << iota // calls are admitted
	settledBit             // and a success would change nothing
)

type probe struct {
	ticket  guard.Ticket
	expires time.Time
}

func (m *machine) init(config Config) {
	m.config, m.state, m.tally = config, Closed, newTally(config)
	m.publish()
}

func (m *machine) closedTicket() (guard.Ticket, bool) {
	summary := m.summary.Load()
	return guard.Ticket(summary >> 2), summary&closedBit != 0
}

func (m *machine) Admit(now time.Time, _ guard.Kind) (guard.Ticket, *guard.Refusal) {
	if ticket, closed := m.closedTicket(); closed {
		return ticket, nil
	}
	now = guard.Now(now)
	m.mu.Lock()
	defer m.unlock()
	m.advance(now)
	switch {
	case m.state == Closed:
		return m.epoch, nil
	case m.state == Open:
		return 0, m.refusal(m.probeAt.Sub(now))
	case m.passed+len(m.probes) >= m.config.Probes:
		// The probes may end at any moment, so it is worth asking again soon.
		return 0, m.refusal(max(m.config.OpenTimeout/10, time.Millisecond))
	}
	m.issued++
	m.probes = append(m.probes, probe{m.issued, now.Add(m.config.OpenTimeout)})
	return m.issued, nil
}

func (m *machine) Report(now time.Time, ticket guard.Ticket, outcome guard.Outcome, err error) {
	if outcome != guard.Failure && m.summary.Load()&settledBit != 0 {
		return
	}
	m.report(now, ticket, outcome, err)
}

func (m *machine) report(now time.Time, ticket guard.Ticket, outcome guard.Outcome, err error) {
	if outcome == guard.Failure {
		now = guard.Now(now)
		if m.config.Match != nil && !m.config.Match(err) {
			outcome = guard.Success
		}
	}
	m.mu.Lock()
	defer m.unlock()
	switch {
	case ticket < m.epoch:
	case m.state == HalfOpen:
		m.reportProbe(now, ticket, outcome, err)
	case outcome == guard.Success:
		if m.tally.succeed(now) {
			m.open(guard.Now(now), m.tally.lastErr)
		}
	case outcome == guard.Failure:
		if m.tally.fail(now, err) {
			m.open(now, err)
		}
	}
}

// reportProbe also counts a probe that has expired. Otherwise a service that
// is healthy but slower than OpenTimeout could never close the breaker.
func (m *machine) reportProbe(now time.Time, ticket guard.Ticket, outcome guard.Outcome, err error) {
	m.probes = slices.DeleteFunc(m.probes, func(p probe) bool { return p.ticket == ticket })
	switch outcome {
	case guard.Failure:
		m.open(now, err)
	case guard.Success:
		if m.passed++; m.passed >= m.config.Probes {
			m.move(Closed, nil)
		}
	}
}

func (m *machine) Peek(now time.Time, wait time.Duration) *guard.Refusal {
	if _, closed := m.closedTicket(); closed {
		return nil
	}
	now = guard.Now(now)
	m.mu.Lock()
	defer m.mu.Unlock()
	if left := m.probeAt.Sub(now); m.state == Open && left > wait {
		return m.refusal(left)
	}
	return nil
}

func (m *machine) current(now time.Time) State {
	m.mu.Lock()
	defer m.unlock()
	m.advance(now)
	return m.state
}

// advance makes the changes that time alone brings.
func (m *machine) advance(now time.Time) {
	if m.state == Open && !now.Before(m.probeAt) {
		m.move(HalfOpen, nil)
	}
	m.probes = slices.DeleteFunc(m.probes, func(p probe) bool { return !now.Before(p.expires) })
}

func (m *machine) open(now time.Time, err error) {
	m.probeAt = now.Add(m.config.OpenTimeout)
	m.move(Open, err)
}

func (m *machine) move(to State, err error) {
	if m.config.OnChange != nil {
		m.changes = append(m.changes, Change{Name: m.config.Name, From: m.state, To: to, Err: err})
	}
	m.issued++
	m.state, m.epoch, m.probes, m.passed = to, m.issued, m.probes[:0], 0
	m.tally.reset()
}

func (m *machine) refusal(wait time.Duration) *guard.Refusal {
	return &guard.Refusal{Wait: wait, Breaker: ErrOpen, Patient: m.config.Wait}
}

func (m *machine) publish() {
	summary := uint64(m.epoch) << 2
	if m.state == Closed {
		summary |= closedBit
		if m.tally.settled() {
			summary |= settledBit
		}
	}
	m.summary.Store(summary)
}

// unlock releases the lock and tells OnChange what happened under it. One
// goroutine at a time does so, which keeps the changes in order and lets
// OnChange use the breaker.
func (m *machine) unlock() {
	m.publish()
	for len(m.changes) > 0 && !m.announcing {
		m.announceOne()
	}
	m.mu.Unlock()
}

// announceOne is called and returns with the lock held. If OnChange panics,
// the lock is left free and later changes are still announced.
func (m *machine) announceOne() {
	change := m.changes[0]
	m.changes, m.announcing = m.changes[1:], true
	m.mu.Unlock()
	func() {
		defer func() {
			m.mu.Lock()
			m.announcing = false
			m.mu.Unlock()
		}()
		m.config.OnChange(change)
	}()
	m.mu.Lock()
}
