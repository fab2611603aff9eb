// Times a 1 GiB put and get, through the client's streams and through the bare stub.
package main

import (
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"haulyard"
	pb "haulyard/gen/chunkstorev1"
)

const size, mib, key, rounds = 1 << 30, 1 << 20, "bench", 3

var (
	ctx    = context.Background()
	block  = must(io.ReadAll(io.LimitReader(rand.NewChaCha8([32]byte{}), mib)))
	client = must(haulyard.New(os.Getenv("YARD_PLAIN"), haulyard.Options{}))
	// The stub has the same socket buffers as the client.
	stub = pb.NewChunkStoreServiceClient(must(grpc.NewClient(os.Getenv("YARD_PLAIN"),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithReadBufferSize(256<<10), grpc.WithWriteBufferSize(256<<10))))
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func put() uint32 {
	file := client.Create(ctx, haulyard.Name{Key: key}, nil)
	for range size / mib {
		must(file.Write(block))
	}
	return must(file.Commit()).Crc32C
}

func barePut(messageSize int) uint32 {
	call := must(stub.Write(ctx))
	check(call.Send(&pb.WriteRequest{Step: &pb.WriteRequest_Header{Header: &pb.WriteHeader{Key: key}}}))
	for range size / mib {
		for piece := range slices.Chunk(block, messageSize) {
			check(call.Send(&pb.WriteRequest{Step: &pb.WriteRequest_Data{Data: piece}}))
		}
	}
	check(call.Send(&pb.WriteRequest{Step: &pb.WriteRequest_Finish{Finish: &pb.Finish{}}}))
	return must(call.CloseAndRecv()).Object.Crc32C
}

func get() int64 {
	return must(io.Copy(io.Discard, must(client.Open(ctx, haulyard.Name{Key: key}))))
}

func bareGet() (total int64) {
	call := must(stub.Read(ctx, &pb.ReadRequest{Key: key}))
	for {
		reply, err := call.Recv()
		if err == io.EOF {
			return total
		}
		total += int64(len(must(reply, err).GetData()))
	}
}

func timed[T comparable](label string, work func() T, expected T) {
	start := time.Now()
	if result := work(); result != expected {
		log.Fatalf("%s gave %v, not %v", label, result, expected)
	}
	fmt.Println(label, time.Since(start).Seconds())
}

func main() {
	checksum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	for range size / mib {
		must(checksum.Write(block))
	}
	for range rounds {
		timed("put client", put, checksum.Sum32())
		timed("put bare-128KiB", func() uint32 { return barePut(mib / 8) }, checksum.Sum32())
		timed("put bare-512KiB", func() uint32 { return barePut(mib / 2) }, checksum.Sum32())
	}
	for range rounds {
		timed("get client", get, size)
		timed("get bare", bareGet, size)
	}
	must(stub.Delete(ctx, &pb.DeleteRequest{Key: key}))
}
