//go:build interop

package differential

import (
	"fmt"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// lastTransactionalProduce is the newest version that a client may send in a transaction of the first protocol.
const lastTransactionalProduce = 11

// A producer is a transactional client's view of itself, with a topic of two partitions and a group.
type producer struct {
	*session
	name, topic, group string
	id                 int64
	epoch              int16
}

// transactional keeps the APIs that a story is not about to the versions that a client of the first protocol sends.
func transactional(api kmsg.Key, tell func(*producer)) func(*session) {
	return func(s *session) {
		for key, newest := range map[kmsg.Key]int16{kmsg.Produce: lastTransactionalProduce, kmsg.AddPartitionsToTxn: 3} {
			if key != api {
				s.versions[key] = newest
			}
		}
		p := &producer{session: s, name: s.name("id"), topic: s.topic("t", 2, forever), group: s.group("g"), id: -1, epoch: -1}
		p.locate(p.name)
		p.adopt(s.await(p.init(), 0)) // Kafka refuses while it fetches a block of ids.
		tell(p)
	}
}

// locate waits until an id's coordinator has loaded.
func (p *producer) locate(name string) {
	p.await(findCoordinator(1, name), 0)
	p.await(describeTransactions(name), kerr.TransactionalIDNotFound.Code)
}

func (p *producer) adopt(response kmsg.Response) {
	given := response.(*kmsg.InitProducerIDResponse)
	p.id, p.epoch = given.ProducerID, given.ProducerEpoch
}

func (p *producer) but(change func(*producer)) *producer {
	other := *p
	change(&other)
	return &other
}

func (p *producer) anew() *producer { return p.but(func(p *producer) { p.id, p.epoch = -1, -1 }) }

func (p *producer) init() *kmsg.InitProducerIDRequest {
	return &kmsg.InitProducerIDRequest{TransactionalID: &p.name, TransactionTimeoutMillis: 600_000, ProducerID: p.id, ProducerEpoch: p.epoch}
}

func (p *producer) add(partitions ...int32) *kmsg.AddPartitionsToTxnRequest {
	return &kmsg.AddPartitionsToTxnRequest{
		TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: p.topic, Partitions: partitions}},
		Transactions: []kmsg.AddPartitionsToTxnRequestTransaction{{
			TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch,
			Topics: []kmsg.AddPartitionsToTxnRequestTransactionTopic{{Topic: p.topic, Partitions: partitions}},
		}},
	}
}

func (p *producer) verify(partitions ...int32) *kmsg.AddPartitionsToTxnRequest {
	request := p.add(partitions...)
	request.Transactions[0].VerifyOnly = true
	return request
}

func (p *producer) write(sequence int32) *kmsg.ProduceRequest {
	request := p.produce(p.topic, newBatch("k=v").from(p.id, p.epoch, sequence).with(func(b *batch) { b.Attributes |= 0x10 }).bytes())
	request.TransactionID = &p.name
	return request
}

func (p *producer) addOffsets() *kmsg.AddOffsetsToTxnRequest {
	return &kmsg.AddOffsetsToTxnRequest{TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch, Group: p.group}
}

func (p *producer) commitOffset(offset int64) *kmsg.TxnOffsetCommitRequest {
	return &kmsg.TxnOffsetCommitRequest{
		TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch, Group: p.group, Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: p.topic, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset, Metadata: new("note")}}}},
	}
}

func (p *producer) stableOffsets() *kmsg.OffsetFetchRequest {
	request := p.fetchOffsets(p.group, p.topic, 0, 1)
	request.RequireStable = true
	return request
}

func (p *producer) end(commit bool) *kmsg.EndTxnRequest {
	return &kmsg.EndTxnRequest{TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch, Commit: commit}
}

func (p *producer) mark(partition int32, coordinatorEpoch int32) *kmsg.WriteTxnMarkersRequest {
	return &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{{
		ProducerID: p.id, ProducerEpoch: p.epoch, CoordinatorEpoch: coordinatorEpoch,
		Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: p.topic, Partitions: []int32{partition}}},
	}}}
}

// begin opens a transaction with a record and an offset.
func (p *producer) begin(sequence int32) {
	p.must(p.add(0))
	p.must(p.write(sequence))
	p.must(p.addOffsets())
	p.must(p.commitOffset(int64(sequence)))
}

// finish ends the transaction, and waits for its markers.
func (p *producer) finish(commit bool) {
	p.must(p.end(commit))
	p.awaitMarkers()
}

func (p *producer) awaitMarkers() {
	p.until("the markers", func() bool {
		state := p.must(describeTransactions(p.name)).(*kmsg.DescribeTransactionsResponse).TransactionStates[0].State
		return state != "PrepareCommit" && state != "PrepareAbort"
	})
}

// look notes all that a transaction can change.
func (p *producer) look(label string) {
	for _, state := range p.ask(label+", the id", describeTransactions(p.name)).(*kmsg.DescribeTransactionsResponse).TransactionStates {
		for _, topic := range state.Topics {
			slices.Sort(topic.Partitions)
		}
	}
	p.ask(label+", the producers", describeProducers(p.topic, 0, 1))
	p.ask(label+", the offsets", p.stableOffsets())
	p.ask(label+", the log", p.fetchCommitted(0))
}

func (p *producer) fetchCommitted(offset int64) *kmsg.FetchRequest {
	request := p.fetch(p.topic, offset)
	request.IsolationLevel = 1
	return request
}

func describeTransactions(names ...string) *kmsg.DescribeTransactionsRequest {
	return &kmsg.DescribeTransactionsRequest{TransactionalIDs: names}
}

func describeProducers(topic string, partitions ...int32) *kmsg.DescribeProducersRequest {
	return &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: topic, Partitions: partitions}}}
}

// fromWrongProducers sends a request in every false name, during a transaction, and looks at what has changed.
func fromWrongProducers(request func(*producer) kmsg.Request) func(*producer) {
	return func(zombie *producer) {
		zombie.begin(0)
		p := zombie.anew()
		p.adopt(p.await(p.init(), 0))
		p.begin(0)
		p.locate(p.session.name("unknown"))
		p.ask("fenced", request(zombie))
		p.ask("a later epoch", request(p.but(func(p *producer) { p.epoch++ })))
		p.ask("another producer", request(p.but(func(p *producer) { p.id += 1 << 40 })))
		p.ask("an unknown id", request(p.but(func(p *producer) { p.name, p.id = p.session.name("unknown"), 1<<40 })))
		p.ask("an empty id", request(p.but(func(p *producer) { p.name, p.id = "", 1<<40 })))
		p.look("afterwards")
	}
}

func transactionStories() (stories []story) {
	add := func(api kmsg.Key, from int16, name string, tell func(*producer)) {
		stories = append(stories, story{api: api, from: from, name: name, tell: transactional(api, tell)})
	}
	add(kmsg.InitProducerID, 0, "transactional", initTransactional)
	add(kmsg.InitProducerID, 3, "a producer's next epoch", initAgain)
	add(kmsg.AddPartitionsToTxn, 0, "add", addPartitions)
	add(kmsg.AddPartitionsToTxn, 4, "verify", verifyPartitions)
	add(kmsg.AddPartitionsToTxn, 0, "wrong producers", fromWrongProducers(func(p *producer) kmsg.Request { return p.add(1) }))
	add(kmsg.AddOffsetsToTxn, 0, "wrong producers", fromWrongProducers(func(p *producer) kmsg.Request { return p.addOffsets() }))
	add(kmsg.TxnOffsetCommit, 0, "commit", commitInTransaction)
	add(kmsg.TxnOffsetCommit, 3, "members", commitForMembers)
	add(kmsg.TxnOffsetCommit, 0, "wrong producers", fromWrongProducers(func(p *producer) kmsg.Request { return p.commitOffset(9) }))
	add(kmsg.EndTxn, 0, "outcomes", endTransactions)
	add(kmsg.EndTxn, 0, "wrong producers", fromWrongProducers(func(p *producer) kmsg.Request { return p.end(true) }))
	add(kmsg.WriteTxnMarkers, 1, "by an operator", writeMarkers)
	add(kmsg.Produce, 3, "in a transaction", produceInTransaction)
	stories[len(stories)-1].until = lastTransactionalProduce
	add(kmsg.Fetch, 4, "committed records", readCommitted)
	add(kmsg.ListOffsets, 2, "committed records", listCommitted)
	add(kmsg.OffsetFetch, 6, "in a transaction", func(p *producer) {
		p.begin(0)
		p.ask("stable", p.stableOffsets())
		p.ask("any", p.fetchOffsets(p.group, p.topic, 0))
	})
	add(kmsg.DescribeTransactions, 0, "bad ids", func(p *producer) {
		p.locate(p.session.name("unknown"))
		p.ask("mixed", describeTransactions(p.name, "", p.session.name("unknown")))
	})
	add(kmsg.DescribeProducers, 0, "bad partitions", func(p *producer) {
		p.ask("beyond the last", describeProducers(p.topic, 1, 2, -1))
		p.ask("an unknown topic", describeProducers(p.session.name("unknown"), 0))
		p.ask("an invalid name", describeProducers("a b", 0))
	})
	add(kmsg.ListTransactions, 0, "filters", listTransactions)
	return stories
}

func initTransactional(p *producer) {
	for _, timeout := range []int32{0, -1, 900_001, math.MaxInt32} {
		request := p.anew().init()
		request.TransactionTimeoutMillis = timeout
		p.ask(fmt.Sprint("a timeout of ", timeout), request)
	}
	p.look("new")
	p.adopt(p.ask("again", p.anew().init()))
	p.begin(0)
	p.note("over an open transaction", p.await(p.anew().init(), 0))
	p.look("afterwards")
}

func initAgain(p *producer) {
	first := *p
	p.adopt(p.ask("its own", p.init()))
	p.ask("the same again", first.init())
	p.adopt(p.ask("the next", p.init()))
	p.ask("fenced", first.init())
	p.ask("a later epoch", p.but(func(p *producer) { p.epoch++ }).init())
	p.ask("another producer", p.but(func(p *producer) { p.id += 1 << 40 }).init())
	p.ask("no epoch", p.but(func(p *producer) { p.epoch = -1 }).init())
	p.look("afterwards")

	p.begin(0)
	p.note("fenced, during a transaction", p.await(first.init(), kerr.ProducerFenced.Code, kerr.InvalidProducerEpoch.Code))
	p.note("the transaction's state", p.must(describeTransactions(p.name)).(*kmsg.DescribeTransactionsResponse).TransactionStates[0].State)
}

func addPartitions(p *producer) {
	p.ask("one that is absent", p.add(0, 2))
	p.ask("an unknown topic", p.but(func(p *producer) { p.topic = p.session.name("unknown") }).add(0))
	if p.version < 4 {
		p.ask("an internal topic", p.but(func(p *producer) { p.topic = "__consumer_offsets" }).add(0))
	}
	p.look("refused")
	p.ask("the first", p.add(1))
	p.ask("both", p.add(0, 1))
	p.ask("again", p.add(0))
	p.look("added")
}

func verifyPartitions(p *producer) {
	p.ask("before", p.verify(0))
	p.begin(0)
	p.ask("during", p.verify(0, 1))
	p.ask("a later epoch", p.but(func(p *producer) { p.epoch++ }).verify(0))
	p.finish(true)
	p.ask("after", p.verify(0))
}

func commitInTransaction(p *producer) {
	p.ask("before its group is added", p.commitOffset(1))
	p.ask("add the group", p.addOffsets())
	p.ask("the first", p.commitOffset(2))
	mixed := p.commitOffset(3)
	mixed.Topics[0].Partitions = append(mixed.Topics[0].Partitions,
		kmsg.TxnOffsetCommitRequestTopicPartition{Partition: 1, Metadata: new(string(make([]byte, 4097)))},
		kmsg.TxnOffsetCommitRequestTopicPartition{Partition: 2})
	p.ask("mixed", mixed)
	p.finish(true)
	p.ask("late", p.commitOffset(4))
	p.look("committed")
}

func commitForMembers(p *producer) {
	p.must(p.addOffsets())
	as := func(label, id string, generation int32) {
		request := p.commitOffset(1)
		request.MemberID, request.Generation = id, generation
		p.ask(label, request)
	}
	as("of a group that doesn't exist", "nobody", 1)
	m := p.stableMember("g", p.topic)
	as("a member", m.id, m.generation)
	as("an old generation", m.id, m.generation-1)
	as("no generation", m.id, -1)
	as("a stranger", "nobody", m.generation)
	as("no member", "", -1)
}

func endTransactions(p *producer) {
	p.ask("commit none", p.end(true))
	p.ask("abort none", p.end(false))
	for i, commit := range []bool{true, false} {
		label := fmt.Sprint("commit ", commit)
		p.begin(int32(i))
		p.look("before " + label)
		p.ask(label, p.end(commit))
		p.awaitMarkers()
		p.ask(label+" again", p.end(commit))
		p.ask(label+", then the other", p.end(!commit))
		p.look("after " + label)
	}
}

func writeMarkers(p *producer) {
	p.adopt(p.must(p.init()))
	p.begin(0)
	p.ask("an earlier epoch", p.but(func(p *producer) { p.epoch-- }).mark(0, 5))
	p.ask("an absent partition", p.mark(2, 5))
	p.ask("abort", p.mark(0, 5))
	p.ask("again", p.mark(0, 5))
	p.ask("an earlier coordinator", p.mark(0, 4))
	p.ask("where it has written nothing", p.mark(1, 5))
	p.look("afterwards")
}

func produceInTransaction(p *producer) {
	p.ask("before it", p.write(0))
	p.must(p.add(0))
	anonymous := p.write(0)
	anonymous.TransactionID = nil
	p.ask("without its id", anonymous)
	p.ask("the first", p.write(0))
	p.ask("a gap", p.write(2))
	p.ask("outside it", p.produce(p.topic, newBatch("k=v").from(p.id, p.epoch, 1).bytes()))
	p.finish(false)
	p.ask("after it", p.write(1))
	fromWrongProducers(func(p *producer) kmsg.Request { return p.write(1) })(p.but(func(p *producer) { p.adopt(p.must(p.init())) }))
}

// threeTransactions leaves one committed, one aborted and one open, each followed by a plain record.
func (p *producer) threeTransactions() {
	for i := range int32(3) {
		if p.begin(i); i < 2 {
			p.finish(i == 0)
		}
		p.session.write(p.topic, newBatch("plain"))
	}
}

func readCommitted(p *producer) {
	p.threeTransactions()
	for _, offset := range []int64{0, 4, 5, 6, 7} {
		p.ask(fmt.Sprint("from ", offset), p.fetchCommitted(offset))
	}
	p.ask("uncommitted", p.fetch(p.topic, 0))
}

func listCommitted(p *producer) {
	p.threeTransactions()
	for _, isolation := range []int8{0, 1} {
		request := listOffsets(p.topic, 0, latest)
		request.IsolationLevel = isolation
		p.ask(fmt.Sprint("isolation ", isolation), request)
	}
}

func listTransactions(p *producer) {
	idle := p.anew().but(func(p *producer) { p.name = p.session.name("idle") })
	p.locate(idle.name)
	idle.adopt(p.await(idle.init(), 0))
	p.begin(0)
	p.await(kmsg.NewPtrListTransactionsRequest(), 0)
	list := func(label string, filter func(*kmsg.ListTransactionsRequest)) {
		request := kmsg.NewPtrListTransactionsRequest()
		filter(request)
		response := p.ask(label, request).(*kmsg.ListTransactionsResponse)
		response.TransactionStates = slices.DeleteFunc(response.TransactionStates, func(row kmsg.ListTransactionsResponseTransactionState) bool {
			return row.ProducerID != p.id && row.ProducerID != idle.id
		})
		slices.SortFunc(response.TransactionStates, func(a, b kmsg.ListTransactionsResponseTransactionState) int { return int(a.ProducerID - b.ProducerID) })
	}
	list("all", func(*kmsg.ListTransactionsRequest) {})
	list("states", func(r *kmsg.ListTransactionsRequest) { r.StateFilters = []string{"Ongoing", "ongoing", "Dead"} })
	list("no known state", func(r *kmsg.ListTransactionsRequest) { r.StateFilters = []string{"x"} })
	list("a producer", func(r *kmsg.ListTransactionsRequest) { r.ProducerIDFilters = []int64{idle.id} })
	list("long", func(r *kmsg.ListTransactionsRequest) { r.DurationFilterMillis = 3_600_000 })
	list("a pattern", func(r *kmsg.ListTransactionsRequest) { r.TransactionalIDPattern = new(".*id") })
	list("a bad pattern", func(r *kmsg.ListTransactionsRequest) { r.TransactionalIDPattern = new("(") })
}
