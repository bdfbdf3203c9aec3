package step

import (
	"context"
	"database/sql"
	"errors"

	"github.com/retry/retry/classifier"
	"github.com/retry/retry/internal/must"
)

// SQLConfig tells [SQL] how to use a database. The functions must not commit
// or roll back.
type SQLConfig[T any] struct {
	// Write inserts items. It is required.
	Write func(ctx context.Context, tx *sql.Tx, items []T) error
	// Load selects the checkpoint; [sql.ErrNoRows] means that there is none.
	// It also runs at the start of each write. Where the database can, it
	// should lock an existing row (SELECT … FOR UPDATE), so that it waits for a
	// commit that is still under way.
	Load func(ctx context.Context, tx *sql.Tx) (Checkpoint, error)
	// Save stores the checkpoint. Set both Load and Save, or neither.
	Save func(ctx context.Context, tx *sql.Tx, checkpoint Checkpoint) error
	// TxOptions are the options of each transaction.
	TxOptions *sql.TxOptions
	// RolledBack, if set, matches errors of COMMIT that prove that nothing was
	// committed, such as a serialisation failure. Any other is [CommitUnknown].
	RolledBack classifier.Classifier
}

// SQL returns a writer that gives each attempt a fresh transaction on db. With
// Load and Save it is atomic, and refuses to write beside another run of the
// same step. It panics if db or config.Write is nil.
func SQL[T any](db *sql.DB, config SQLConfig[T]) Writer[T] {
	must.Have(db != nil, "step.SQL", "db")
	must.Have(config.Write != nil, "step.SQL", "Write")
	s := sqlWriter[T]{db, config}
	w := Writer[T]{Write: s.write, Atomic: config.Load != nil}
	if config.Load != nil {
		w.Load = s.load
	}
	if config.Save != nil {
		w.Save = s.save
	}
	return w
}

type sqlWriter[T any] struct {
	db *sql.DB
	SQLConfig[T]
}

func (s sqlWriter[T]) write(ctx context.Context, chunk Chunk[T]) error {
	unknown := func(err error) error {
		if s.RolledBack != nil && s.RolledBack(err) {
			return err
		}
		return CommitUnknown(err)
	}
	return s.transact(ctx, unknown, func(tx *sql.Tx) error {
		if s.Load == nil {
			return s.Write(ctx, tx, chunk.Items)
		}
		// An error about the checkpoint is no item's fault, and is never skipped.
		stored, err := s.loadIn(ctx, tx)
		if err != nil {
			return fatal{err}
		}
		if !stored.samePlace(chunk.Previous) {
			return CommitUnknown(ErrCheckpointMoved)
		}
		if err := s.Write(ctx, tx, chunk.Items); err != nil {
			return err
		}
		if err := s.Save(ctx, tx, chunk.Checkpoint); err != nil {
			return fatal{err}
		}
		return nil
	})
}

func (s sqlWriter[T]) load(ctx context.Context) (c Checkpoint, err error) {
	err = s.transact(ctx, nil, func(tx *sql.Tx) (err error) {
		c, err = s.loadIn(ctx, tx)
		return err
	})
	return c, err
}

func (s sqlWriter[T]) loadIn(ctx context.Context, tx *sql.Tx) (Checkpoint, error) {
	c, err := s.Load(ctx, tx)
	if errors.Is(err, sql.ErrNoRows) {
		return Checkpoint{}, nil
	}
	return c, err
}

func (s sqlWriter[T]) save(ctx context.Context, c Checkpoint) error {
	return s.transact(ctx, nil, func(tx *sql.Tx) error { return s.Save(ctx, tx, c) })
}

// transact runs body in a transaction. An error of the commit itself goes
// through mark, which is nil where repeating does no harm.
func (s sqlWriter[T]) transact(ctx context.Context, mark func(error) error, body func(*sql.Tx) error) error {
	tx, err := s.db.BeginTx(ctx, s.TxOptions)
	if err != nil {
		return fatal{err}
	}
	defer tx.Rollback() //nolint:errcheck // it only fails if the transaction is over already
	if err := body(tx); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err // no commit was sent, so there is no doubt
	}
	if err = tx.Commit(); err != nil && mark != nil {
		return mark(err)
	}
	return err
}
