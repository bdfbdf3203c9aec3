package guard

import "time"

// Set is the guards of one template, each once.
type Set []Guard

// Admit asks every guard and appends their tickets to tickets. If one refuses,
// those that had agreed get their tickets back.
func (s Set) Admit(now time.Time, kind Kind, tickets []Ticket) ([]Ticket, *Refusal) {
	for _, g := range s {
		ticket, refusal := g.Admit(now, kind)
		if refusal != nil {
			s.Report(now, tickets, Unused, nil)
			return nil, refusal
		}
		tickets = append(tickets, ticket)
	}
	return tickets, nil
}

// Report tells each guard that issued one of tickets how the attempt ended.
func (s Set) Report(now time.Time, tickets []Ticket, outcome Outcome, err error) {
	for i, ticket := range tickets {
		s[i].Report(now, ticket, outcome, err)
	}
}

// Peek returns a refusal that makes waiting pointless, if there is one. One
// that the caller is going to wait out does not.
func (s Set) Peek(now time.Time, wait time.Duration, patient bool) *Refusal {
	for _, g := range s {
		if refusal := g.Peek(now, wait); refusal != nil && !refusal.Awaited(patient) {
			return refusal
		}
	}
	return nil
}
