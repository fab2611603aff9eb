package tests

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"testing"

	"haulyard"
	"haulyard/gen/chunkstorev1"
)

const mib = 1 << 20

var data = must(io.ReadAll(io.LimitReader(rand.NewChaCha8([32]byte{}), 80*mib)))

func put(t *testing.T, client *haulyard.Client, name haulyard.Name, data []byte) {
	file := client.Create(t.Context(), name, nil)
	must(file.Write(data))
	equal(t, must(file.Commit()).Size, uint64(len(data)))
	equal(t, file.Close(), nil)
}

func yields(t *testing.T, file *haulyard.Reader, want []byte) {
	t.Helper()
	defer file.Close()
	equal(t, bytes.Equal(must(io.ReadAll(file)), want), true)
}

func TestRoundTrip(t *testing.T) {
	client, name := secure(t), haulyard.Name{Key: "go/\xff"}
	for _, size := range []int{0, 1, mib / 2, mib/2 + 1, 3 * mib} {
		put(t, client, name, data[:size])
		yields(t, must(client.Open(t.Context(), name)), data[:size])
	}
	yields(t, must(client.OpenRange(t.Context(), name, 5, 10)), data[5:15])
	yields(t, must(client.OpenRange(t.Context(), name, 3*mib, 10)), nil)
}

func TestWritesOfAnySizeAndReadsSurviveBrokenConnections(t *testing.T) {
	client, name := flaky(t), haulyard.Name{Key: "go/cut"}
	file := client.Create(t.Context(), name, &chunkstorev1.WriteOptions{ChunkSize: 700_001})
	rng, source := rand.New(rand.NewPCG(1, 2)), bytes.NewBuffer(data[:40*mib])
	for source.Len() > 0 {
		must(file.Write(source.Next(rng.IntN(1 << rng.IntN(23)))))
	}
	must(file.Commit())

	var copied bytes.Buffer
	equal(t, must(io.Copy(&copied, must(client.Open(t.Context(), name)))), 40*mib)
	equal(t, bytes.HasPrefix(data, copied.Bytes()), true)
	yields(t, must(client.OpenRange(t.Context(), name, 123, 30*mib)), data[123:123+30*mib])
}

func TestUploadAndReadSurviveCrashes(t *testing.T) {
	client, name := secure(t), haulyard.Name{Key: "go/crash"}
	file := client.Create(t.Context(), name, nil)
	must(file.Write(data[:70*mib]))
	restart()
	must(file.Write(data[70*mib:]))
	must(file.Commit())

	stored, stale := must(client.Open(t.Context(), name)), must(client.Open(t.Context(), name))
	must(io.CopyN(io.Discard, stored, mib))
	restart()
	yields(t, stored, data[mib:])
	put(t, client, name, []byte("new"))
	for range 2 {
		failsWith(t, "SUPERSEDED", errorOf(io.ReadAll(stale)))
	}
}

func TestUploadThatIsLeftCommitsNothing(t *testing.T) {
	client, name := secure(t), haulyard.Name{Key: "go/kept"}
	put(t, client, name, []byte("old"))
	for _, size := range []int{10, 3 * mib} {
		file := client.Create(t.Context(), name, nil)
		must(file.Write(data[:size]))
		failsWith(t, "UNFINISHED_STREAM", file.Close())
		failsWith(t, "UNFINISHED_STREAM", errorOf(file.Commit()))

		ctx, cancel := context.WithCancel(t.Context())
		file = client.Create(ctx, name, nil)
		must(file.Write(data[:size]))
		cancel()
		equal(t, errors.Is(errorOf(file.Commit()), context.Canceled), true)
	}
	yields(t, must(client.Open(t.Context(), name)), []byte("old"))
}

func TestIgnoredWriteErrorStillFailsTheCommit(t *testing.T) {
	file := secure(t).Create(t.Context(), haulyard.Name{Key: "a", Table: "no spaces"}, nil)
	failsWith(t, "BAD_REQUEST", errorOf(file.Write(data)))
	failsWith(t, "BAD_REQUEST", errorOf(file.Commit()))
}

func TestFailedPreconditionIsNotTakenForABreak(t *testing.T) {
	client, name := flaky(t), haulyard.Name{Key: "go/taken"}
	file := client.Create(t.Context(), name, &chunkstorev1.WriteOptions{IfAbsent: true})
	must(file.Write(data[:20*mib]))
	put(t, client, name, []byte("first"))
	failsWith(t, "PRECONDITION_FAILED", errorOf(file.Commit()))
}

func TestDataAlteredOnTheWayIsRefused(t *testing.T) {
	plain, garbled := connect(t, "YARD_PLAIN", haulyard.Options{}), connect(t, "YARD_GARBLED", haulyard.Options{})
	for _, size := range []int{10, 3 * mib} {
		name, data := haulyard.Name{Key: "go/altered"}, append(bytes.Repeat([]byte("<intact>"), 3), data[:size]...)
		file := garbled.Create(t.Context(), name, nil)
		must(file.Write(data))
		failsWith(t, "CHECKSUM_MISMATCH", errorOf(file.Commit()))
		put(t, plain, name, data)
		for offset := range uint64(2) {
			stored := must(garbled.OpenRange(t.Context(), name, offset, 9*mib))
			failsWith(t, "DATA_DAMAGED", errorOf(io.ReadFull(stored, make([]byte, len(data[offset:])))))
		}
	}
}

func TestRangeAlteredBeforeABreakIsRefused(t *testing.T) {
	name, mended := haulyard.Name{Key: "go/resumed"}, os.Getenv("YARD_MENDED")
	t.Cleanup(func() { _ = os.Remove(mended) })
	put(t, connect(t, "YARD_PLAIN", haulyard.Options{}), name, append(bytes.Repeat([]byte("<intact>"), 4), data[:14*mib]...))
	for _, mend := range []bool{false, true} {
		stored := must(connect(t, "YARD_GARBLED", haulyard.Options{}).OpenRange(t.Context(), name, 1, 99*mib))
		equal(t, bytes.Contains(must(io.ReadAll(io.LimitReader(stored, 32))), []byte("<broken>")), true)
		if mend {
			equal(t, os.WriteFile(mended, nil, 0o600), nil)
		}
		failsWith(t, "DATA_DAMAGED", errorOf(io.ReadAll(stored)))
	}
}
