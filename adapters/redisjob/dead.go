package redisjob

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/retry/retry"
	"github.com/retry/retry/adapters/redisjob/internal/format"
)

// Dead is a job in the dead set.
type Dead struct {
	// ID, Type, Queue, UniqueKey and BatchID are as they were enqueued. An entry
	// that had no readable id has been given one.
	ID, Type, Queue, UniqueKey, BatchID string
	// Reason is the template's, or one of this package's.
	Reason retry.Reason
	// Attempts counts the failed runs since the job was enqueued or replayed.
	Attempts int
	// Crashes counts the workers in a row that died while they held it.
	Crashes int
	// EnqueuedAt is by the client's clock. DiedAt is by that of Redis, or in
	// OnDeath by the worker's.
	EnqueuedAt, DiedAt time.Time
	// Encrypted is set if the job is stored encrypted, under the key KeyID. Args
	// and the handler's errors are then empty until [Inspector.Decrypt].
	Encrypted bool
	KeyID     string
	// Error is the text of the error that the job died of.
	Error string
	// History is the job's first failure and its latest nine, oldest first. It
	// outlasts a replay.
	History []Failure
	// Args is the arguments, with any progress that the handler saved.
	Args json.RawMessage
	// Carrier is what [ClientConfig.Inject] stored.
	Carrier map[string]string
	// Raw is the stored bytes of an entry that cannot be read as a job.
	Raw []byte

	job    *format.Job // nil with Raw
	detail string
}

// A Failure is one item of a job's history.
type Failure struct {
	// At is when the run ended, by the worker's clock.
	At time.Time
	// Attempt is the number of the run.
	Attempt int
	// Error is the error's text, cut at 4 KiB.
	Error string
	// Stack is the stack of a panic, cut at 8 KiB.
	Stack string
}

func describe(death *format.Death, diedAt time.Time) Dead {
	job, err := format.Decode(death.Entry())
	d := Dead{
		ID: death.ID, Type: job.Type, Queue: death.Queue, UniqueKey: job.Unique, Reason: death.Reason, DiedAt: diedAt,
		Encrypted: job.Encrypted(), KeyID: job.SealedBy, Error: death.Detail, detail: death.Detail,
	}
	if err != nil {
		d.Raw = []byte(death.Entry())
		return d
	}
	d.job, d.BatchID, d.Carrier = job, job.Batch, maps.Clone(job.Carrier)
	d.Attempts, d.Crashes, d.EnqueuedAt = job.State.Attempts, job.Crashes, time.UnixMilli(job.Enqueued)
	if !d.Encrypted {
		d.Args = slices.Clone(job.Args)
	}
	d.setHistory(job.Errors)
	return d
}

func (d *Dead) setHistory(failures []format.Failure) {
	d.History = nil
	for _, f := range failures {
		d.History = append(d.History, Failure{At: time.UnixMilli(f.At), Attempt: f.Attempt, Error: f.Error, Stack: f.Stack})
		if d.detail == "" {
			d.Error = f.Error
		}
	}
}

// Decrypt returns job with its arguments and errors readable. It does not touch
// the network, and returns a job that is not encrypted as it is. Beside an
// error it returns whatever did decrypt.
func (in *Inspector) Decrypt(job Dead) (Dead, error) {
	switch {
	case !job.Encrypted:
		return job, nil
	case in.keys.Primary() == "":
		return job, failed("decrypt", ErrEncryptionUnavailable)
	case job.job == nil:
		return job, failed("decrypt", errors.New("the entry cannot be read as a job"))
	}
	args, err := job.job.OpenArgs(in.keys)
	history := make([]format.Failure, len(job.job.Errors))
	for i, sealed := range job.job.Errors {
		var openErr error
		if history[i], openErr = job.job.OpenFailure(in.keys, sealed); err == nil {
			err = openErr
		}
	}
	job.Args = args
	job.setHistory(history)
	return job, failed("decrypt", err)
}
