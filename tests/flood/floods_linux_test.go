package flood

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/saslclient"
	"github.com/klamm/klamm/tests/internal/fixture"
)

type kind struct {
	name  string
	start func(*flood)
}

// floods returns what the target is put through, one after the other.
func floods(t *testing.T, b *target) []kind {
	client := b.client(t)
	for range 20 {
		fixture.Produce(t, client, &kgo.Record{Topic: "sink", Value: make([]byte, 900<<10)})
	}
	// These are the largest that the broker takes with its share of the cap.
	queued := min(softLimitMiB()*mebibyte/12, 256*mebibyte)
	largest, decodable := min(max(queued, 18*mebibyte), 100*mebibyte)-1024, min(max(queued/32, mebibyte), 4*mebibyte)-1024
	var (
		huge     = produce(largest/(1000<<10), fixture.OneRecord(make([]byte, 1000<<10-100)))
		ordinary = produce(1, fixture.OneRecord(make([]byte, 1000<<10)))
		bombs    = produce(100, bomb(t))
		versions = frame(taggedVersions(64<<10 - 1024))
		metadata = frame(taggedMetadata(decodable))
		fetch    = frame(fetchOf("sink"))
		many     = *connections
		few      = max(many/200, 4)
		drop     = []byte{0}
	)
	kinds := []kind{
		{"idle", func(f *flood) { f.crowd(many, (*flood).logIn, frame(&kmsg.MetadataRequest{Version: 1}), nil) }},
		{"trickling", func(f *flood) {
			f.crowd(many/2, (*flood).logIn, huge[:60<<10], drop)
			f.crowd(many/2, (*flood).logIn, ordinary[:70<<10], drop)
		}},
		{"largest requests", func(f *flood) {
			for _, request := range [][]byte{huge, bombs, versions, metadata} {
				f.repeat(few, request)
			}
		}},
		{"unread replies", func(f *flood) {
			f.crowd(few*4, (*flood).logIn, bytes.Repeat(fetch, 2000), nil)
			f.crowd(few*2, (*flood).logIn, bytes.Repeat(frame(unknownTopics(decodable)), 4), nil)
		}},
	}
	if b.tls == nil {
		return kinds
	}
	// A record of 16 KiB that begins a ClientHello of 64 KiB.
	hello := append([]byte{22, 3, 1, 0x40, 0, 1, 0, 0xff, 0xff}, make([]byte, 8<<10)...)
	return append(kinds, kind{"trickling before login", func(f *flood) {
		f.crowd(many/4, (*flood).dial, nil, nil)
		f.crowd(many/4, (*flood).shakeHands, frame(taggedVersions(15 << 10))[:8<<10], drop)
		f.crowd(many/2, (*flood).dial, hello, drop)
	}})
}

// A flood is connections that last until its test ends. The broker may close them, so their errors don't count.
type flood struct {
	t       *testing.T
	target  *target
	running sync.WaitGroup
}

func newFlood(t *testing.T, b *target) *flood {
	f := &flood{t: t, target: b}
	t.Cleanup(f.running.Wait)
	return f
}

func (b *target) probe(ctx context.Context, addr string) error {
	conn, err := (&tls.Dialer{Config: b.tls}).DialContext(ctx, "tcp", addr)
	if err != nil {
		return err
	}
	return conn.Close()
}

func (f *flood) dial() (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(f.t.Context(), "tcp", f.target.Addr)
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // Otherwise the machine runs out of ports.
		context.AfterFunc(f.t.Context(), func() { _ = conn.Close() })
	}
	return conn, err
}

func (f *flood) shakeHands() (net.Conn, error) {
	conn, err := f.dial()
	if err != nil || f.target.tls == nil {
		return conn, err
	}
	secured := tls.Client(conn, f.target.tls)
	return secured, secured.HandshakeContext(f.t.Context())
}

func (f *flood) logIn() (net.Conn, error) {
	conn, err := f.shakeHands()
	if err == nil && f.target.tls != nil {
		_, err = saslclient.Login(f.t.Context(), conn, login().AsMechanism())
	}
	return conn, err
}

// crowd opens connections that send first, then a drop every second, and never read. It returns when all are open.
func (f *flood) crowd(n int, open func(*flood) (net.Conn, error), first, drop []byte) {
	var opening sync.WaitGroup
	places := make(chan struct{}, 32)
	for range n {
		places <- struct{}{}
		opening.Go(func() {
			defer func() { <-places }()
			conn, err := open(f)
			for try := 1; err != nil; try++ {
				if try == 5 {
					f.t.Errorf("the flood can't connect: %v", err)
					return
				}
				conn, err = open(f)
			}
			f.running.Go(func() { f.trickle(conn, first, drop) })
		})
	}
	opening.Wait()
}

func (f *flood) trickle(conn net.Conn, first, drop []byte) {
	for _, err := conn.Write(first); err == nil && drop != nil; _, err = conn.Write(drop) {
		select {
		case <-time.After(time.Second):
		case <-f.t.Context().Done():
		}
	}
}

// repeat has connections send a request as fast as they can, and come back when they are closed.
// It returns when one has been answered.
func (f *flood) repeat(n int, request []byte) {
	answered, answer := context.WithCancel(context.Background())
	defer answer()
	for range n {
		f.running.Go(func() {
			for f.t.Context().Err() == nil {
				conn, err := f.logIn()
				if err != nil {
					continue
				}
				f.running.Go(func() {
					if _, err := conn.Read(make([]byte, 1)); err == nil {
						answer()
						_, _ = io.Copy(io.Discard, conn)
					}
				})
				for err == nil {
					_, err = conn.Write(request)
				}
				_ = conn.Close()
			}
		})
	}
	select {
	case <-answered.Done():
	case <-fixture.Context(f.t).Done():
		f.t.Fatalf("a request of %d bytes is never answered:\n%s", len(request), f.target.LogTail())
	}
}

func frame(request kmsg.Request) []byte {
	return new(kmsg.RequestFormatter).AppendRequest(nil, request, 1)
}

// produce is for partitions that don't exist if it is large, so that a flood doesn't fill the disk.
func produce(batches int, batch []byte) []byte {
	topic := kmsg.ProduceRequestTopic{Topic: "sink"}
	for i := range batches {
		p := kmsg.ProduceRequestTopicPartition{Records: batch}
		if len(batch) > 100<<10 {
			p.Partition = int32(i)
		}
		topic.Partitions = append(topic.Partitions, p)
	}
	return frame(&kmsg.ProduceRequest{Version: 9, Acks: 1, Topics: []kmsg.ProduceRequestTopic{topic}})
}

// bomb is a few KiB that unpack to 100 MiB, and don't say so beforehand.
func bomb(t *testing.T) []byte {
	var packed bytes.Buffer
	packer, err := zstd.NewWriter(&packed, zstd.WithEncoderLevel(zstd.SpeedFastest))
	fixture.Check(t, err)
	_, err = packer.Write(binary.AppendVarint(nil, 100*mebibyte))
	for zeros, i := make([]byte, mebibyte), 0; err == nil && i < 100; i++ {
		_, err = packer.Write(zeros)
	}
	fixture.Check(t, err)
	fixture.Check(t, packer.Close())
	const zstdID = 4
	return fixture.BatchOf(1, zstdID, packed.Bytes())
}

func taggedVersions(size int) kmsg.Request {
	request := &kmsg.ApiVersionsRequest{Version: 3, ClientSoftwareName: "flood", ClientSoftwareVersion: "1"}
	for tag := range size / 3 {
		request.UnknownTags.Set(uint32(tag%(1<<14)), nil)
	}
	return request
}

// taggedMetadata takes the most memory for its size: each row of four bytes gets a map.
func taggedMetadata(size int) kmsg.Request {
	row := kmsg.MetadataRequestTopic{Topic: new("")}
	row.UnknownTags.Set(0, nil)
	request := &kmsg.MetadataRequest{Version: 9}
	for range size / 4 {
		request.Topics = append(request.Topics, row)
	}
	return request
}

// unknownTopics has the largest reply for its size.
func unknownTopics(size int) kmsg.Request {
	request := &kmsg.MetadataRequest{Version: 9}
	for i := range size / 6 {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: new(strconv.FormatInt(int64(i), 36))})
	}
	return request
}

func fetchOf(topic string) kmsg.Request {
	p := kmsg.NewFetchRequestTopicPartition()
	p.PartitionMaxBytes = 50 * mebibyte
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.SessionEpoch, request.ReplicaID = 12, -1, -1
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	return request
}
