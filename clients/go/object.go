package haulyard

import (
	"hash/crc32"

	"haulyard/gen/chunkstorev1"
)

// Name names an object. The key need not be UTF-8. An empty table or family is "default".
type Name struct {
	Key, Table, Family string
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// position is a number of bytes, and their checksum.
type position struct {
	offset uint64
	crc32c uint32
}

func positionOf(p *chunkstorev1.Position) position {
	return position{p.GetOffset(), p.GetCrc32C()}
}

func (p position) after(data []byte) position {
	return position{p.offset + uint64(len(data)), crc32.Update(p.crc32c, castagnoli, data)}
}
