// Package people is the SQLite table that the import example and the step
// benchmark load.
package people

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"

	_ "modernc.org/sqlite" // the driver

	"github.com/retry/retry/adapters/step"
)

// A Person is one row.
type Person struct {
	ID    int
	Email string
	Age   int
}

// Generate returns the nth person.
func Generate(n int) Person {
	return Person{ID: n, Email: fmt.Sprintf("user%d@example.com", n), Age: n % 90}
}

// Open opens the database. It has no busy timeout, so that a competing writer
// causes errors at once.
func Open(path string) (*sql.DB, error) {
	return sql.Open("sqlite", "file:"+url.PathEscape(path)+"?_txlock=immediate&_pragma=journal_mode(wal)")
}

// CreateTables can be repeated. The table has no key, so a row that was written
// twice would show.
func CreateTables(ctx context.Context, db *sql.DB) error {
	_, err := db.ExecContext(ctx, `
		CREATE TABLE IF NOT EXISTS people (id INTEGER, email TEXT, age INTEGER CHECK (age >= 0));
		CREATE TABLE IF NOT EXISTS checkpoints (step TEXT PRIMARY KEY, checkpoint TEXT)`)
	return err
}

// Insert adds rows to the table.
func Insert(ctx context.Context, tx *sql.Tx, rows []Person) error {
	insert, err := tx.PrepareContext(ctx, `INSERT INTO people VALUES (?, ?, ?)`)
	if err != nil {
		return err
	}
	for _, p := range rows {
		if _, err = insert.ExecContext(ctx, p.ID, p.Email, p.Age); err != nil {
			break
		}
	}
	return errors.Join(err, insert.Close())
}

// Writer returns a writer that commits each chunk together with its checkpoint.
func Writer(db *sql.DB) step.Writer[Person] {
	return step.SQL(db, step.SQLConfig[Person]{
		Write: Insert,
		Load: func(ctx context.Context, tx *sql.Tx) (c step.Checkpoint, err error) {
			err = tx.QueryRowContext(ctx, `SELECT checkpoint FROM checkpoints WHERE step = 'people'`).Scan(&c)
			return c, err
		},
		Save: func(ctx context.Context, tx *sql.Tx, c step.Checkpoint) error {
			_, err := tx.ExecContext(ctx, `REPLACE INTO checkpoints VALUES ('people', ?)`, c)
			return err
		},
	})
}
