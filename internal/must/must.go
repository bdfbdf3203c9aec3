// Package must gives constructors one way to refuse impossible arguments.
package must

import "fmt"

// Be panics, naming the constructor and the argument, unless ok.
func Be[T any](ok bool, constructor, argument, want string, got T) {
	if !ok {
		panic(fmt.Sprintf("%s: %s must be %s, got %v", constructor, argument, want, got))
	}
}

// Have panics, naming the constructor and the argument, unless present.
func Have(present bool, constructor, argument string) {
	if !present {
		panic(fmt.Sprintf("%s: %s must not be nil or empty", constructor, argument))
	}
}
