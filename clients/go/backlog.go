package haulyard

import "sync"

// pieceSize is the data in one message. An object that is no larger is sent as one Put.
const pieceSize = 512 << 10

var buffers = sync.Pool{New: func() any { return new([pieceSize]byte) }}

type piece struct {
	start position
	data  []byte
	// buffer holds data, and goes back to the pool with it.
	buffer *[pieceSize]byte
}

// backlog is an upload's bytes from start to end, which the server has not made durable.
type backlog struct {
	start, end position
	pieces     []piece
}

func (b *backlog) size() uint64 { return b.end.offset - b.start.offset }

func (b *backlog) add(buffer *[pieceSize]byte, length int) {
	b.pieces = append(b.pieces, piece{b.end, buffer[:length], buffer})
	b.end = b.end.after(buffer[:length])
}

// release drops what precedes durable, if that is a position in this upload.
func (b *backlog) release(durable position) bool {
	if durable == b.end {
		b.drop(len(b.pieces), durable)
		return true
	}
	for i, p := range b.pieces {
		// For an earlier position this wraps around, and is too large as well.
		if cut := durable.offset - p.start.offset; cut < uint64(len(p.data)) && p.start.after(p.data[:cut]) == durable {
			b.pieces[i] = piece{durable, p.data[cut:], p.buffer}
			b.drop(i, durable)
			return true
		}
	}
	return false
}

func (b *backlog) drop(count int, start position) {
	for _, p := range b.pieces[:count] {
		buffers.Put(p.buffer)
	}
	b.start, b.pieces = start, b.pieces[count:]
}
