// Package tests uses the client as a program would, against the servers that tests/clients/run starts.
package tests

import (
	"iter"
	"os"
	"os/exec"
	"strings"
	"testing"

	"haulyard"
)

func credentials() haulyard.Options {
	return haulyard.Options{Token: os.Getenv("YARD_TOKEN"), CAFile: os.Getenv("YARD_CA_FILE")}
}

func connect(t *testing.T, variable string, options haulyard.Options) *haulyard.Client {
	client := must(haulyard.New(os.Getenv(variable), options))
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func secure(t *testing.T) *haulyard.Client { return connect(t, "YARD_SERVER", credentials()) }

func flaky(t *testing.T) *haulyard.Client { return connect(t, "YARD_FLAKY", credentials()) }

func restart() { must(exec.Command(os.Getenv("YARD_RESTART")).Output()) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func errorOf[T any](_ T, err error) error { return err }

func collect[T any](items iter.Seq2[T, error]) (all []T, _ error) {
	for item, err := range items {
		if err != nil {
			return all, err
		}
		all = append(all, item)
	}
	return all, nil
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %.200v, want %.200v", got, want)
	}
}

func failsWith(t *testing.T, reason string, err error) {
	t.Helper()
	if haulyard.ReasonOf(err).String() != "ERROR_REASON_"+reason {
		t.Fatalf("got %v (%v), want %s", haulyard.ReasonOf(err), err, reason)
	}
}

func mentions(t *testing.T, text string, err error) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want an error about %q", err, text)
	}
}
