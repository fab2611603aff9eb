package haulyard

import (
	"cmp"
	"context"
	"encoding/binary"
	"io"
	"slices"
	"strings"

	"haulyard/gen/iplocatev1"
)

const (
	locateBatch    = 1 << 17
	longestAddress = 64
)

// Location is the answer for an address. The names are empty unless it was found.
type Location struct {
	Status                       iplocatev1.Status
	Country, Province, City, IDC string
}

// dictionary is one table's answers, by id. It is not changed once it is complete.
type dictionary struct {
	version string
	answers []Location
}

// misses holds the answers with the ids 0 and 1, which precede every table's.
var misses = &dictionary{answers: []Location{
	{Status: iplocatev1.Status_STATUS_NOT_FOUND},
	{Status: iplocatev1.Status_STATUS_INVALID},
}}

// Locate returns one answer for each address, in order. The answers are shared: do not change them.
func (c *Client) Locate(ctx context.Context, addresses []string) ([]*Location, error) {
	answers := make([]*Location, 0, len(addresses))
	for batch := range slices.Chunk(addresses, locateBatch) {
		lines := linesOf(batch)
		found, err := retrying(ctx, c.retry(), func() ([]*Location, error) { return c.locateLines(ctx, lines) })
		if err != nil {
			return nil, err
		}
		answers = append(answers, found...)
	}
	return answers, nil
}

func (c *Client) locateLines(ctx context.Context, lines []byte) ([]*Location, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	call, err := c.IPLocate.LocatePacked(ctx)
	if err != nil {
		return nil, err
	}
	table := cmp.Or(c.dictionary.Load(), misses)
	err = call.Send(&iplocatev1.LocatePackedRequest{
		Addresses:    &iplocatev1.LocatePackedRequest_Lines{Lines: lines},
		KnownVersion: table.version,
	})
	// After io.EOF the call's status says what went wrong.
	if err = cmp.Or(err, call.CloseSend()); err != nil && err != io.EOF {
		return nil, err
	}
	var answers []*Location
	for {
		reply, err := call.Recv()
		if err == io.EOF && answers != nil {
			c.dictionary.Store(table)
			return answers, nil
		} else if err != nil {
			return nil, expectingMore(err)
		}
		if part := reply.GetDictionary(); part != nil {
			table = table.with(part)
		}
		answers = slices.Grow(answers, len(reply.GetIds())/4)
		for id := range slices.Chunk(reply.GetIds(), 4) {
			answers = append(answers, &table.answers[binary.LittleEndian.Uint32(id)])
		}
	}
}

func (d *dictionary) with(part *iplocatev1.DictionaryPart) *dictionary {
	if int(part.FirstId) == len(misses.answers) {
		d = &dictionary{part.Version, slices.Clone(misses.answers)}
	}
	for _, at := range part.Locations {
		d.answers = append(d.answers, Location{iplocatev1.Status_STATUS_FOUND, at.Country, at.Province, at.City, at.Idc})
	}
	return d
}

// linesOf makes exactly one line of each address, whatever it holds.
func linesOf(addresses []string) []byte {
	lines := make([]byte, 0, 16*len(addresses))
	for _, address := range addresses {
		if address = strings.TrimSpace(address); len(address) <= longestAddress && !strings.Contains(address, "\n") {
			lines = append(lines, address...)
		}
		lines = append(lines, '\n')
	}
	return lines
}
