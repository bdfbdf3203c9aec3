// Command import loads generated rows into a SQLite file. Some rows break a
// constraint and are skipped, and a competing writer causes busy errors, which
// are retried. Kill it at any moment and run it again with the same -db: it
// resumes, and every good row is written exactly once.
package main

import (
	"context"
	"database/sql"
	"flag"
	"fmt"
	"iter"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"time"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/retry/retry"
	"github.com/retry/retry/adapters/step"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/classifier"
	"github.com/retry/retry/examples/internal/people"
)

// badEvery is the distance between rows that break the constraint.
const badEvery = 997

func main() {
	path := flag.String("db", filepath.Join(os.TempDir(), "retry-import.db"), "the SQLite file")
	rows := flag.Int("rows", 100_000, "how many rows to generate")
	flag.Parse()
	if err := run(*path, *rows); err != nil {
		log.Fatal(err)
	}
}

func run(path string, rows int) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	db, err := people.Open(path)
	if err != nil {
		return err
	}
	defer db.Close()

	template := step.Retrying(backoff.ExponentialRandom(time.Millisecond, 2, 100*time.Millisecond),
		step.Rule{Match: hasCode(sqlite3.SQLITE_BUSY), Retries: 200})
	if err := template.Execute(ctx, func(ctx context.Context) error { return people.CreateTables(ctx, db) }); err != nil {
		return err
	}

	var rival sync.WaitGroup
	rival.Go(func() { compete(ctx, db) })
	defer rival.Wait()
	defer stop()

	fmt.Println("importing into", path)
	result, err := importer(db, rows, template).Run(ctx)
	fmt.Printf("result: %+v\n", result.Counts)
	return err
}

func importer(db *sql.DB, rows int, template *retry.Template) *step.Step[people.Person, people.Person] {
	var reported int64
	return &step.Step[people.Person, people.Person]{
		Input:    fmt.Sprint(rows, " generated people"),
		Reader:   step.FromSeq(generate(rows)),
		Writer:   people.Writer(db),
		Template: template,
		Skip:     step.Skip[people.Person, people.Person]{Match: hasCode(sqlite3.SQLITE_CONSTRAINT), Limit: int64(rows/100 + 1)},
		Progress: func(c step.Counts) {
			if c.Written-reported >= int64(rows/20) {
				reported = c.Written
				fmt.Printf("progress: %+v\n", c)
			}
		},
	}
}

func generate(rows int) iter.Seq2[people.Person, error] {
	return func(yield func(people.Person, error) bool) {
		for n := 1; n <= rows; n++ {
			p := people.Generate(n)
			if n%badEvery == 0 {
				p.Age = -1
			}
			if !yield(p, nil) {
				return
			}
		}
	}
}

// hasCode matches a primary result code, which is the low byte of an extended one.
func hasCode(code int) classifier.Classifier {
	return classifier.Func(func(e *sqlite.Error) bool { return e.Code()&0xff == code })
}

// compete takes the write lock whenever it can, and holds it for a moment.
func compete(ctx context.Context, db *sql.DB) {
	for ctx.Err() == nil {
		if tx, err := db.BeginTx(context.WithoutCancel(ctx), nil); err == nil {
			time.Sleep(5 * time.Millisecond)
			_ = tx.Rollback() // it wrote nothing
			time.Sleep(50 * time.Millisecond)
		}
		time.Sleep(100 * time.Microsecond)
	}
}
