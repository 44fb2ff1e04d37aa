package txn

import (
	"encoding/hex"
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"
)

func unhex(text string) []byte {
	data, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		panic(err)
	}
	return data
}

const (
	keyHex = "0000 0002 6964"
	// Version, producer id and epoch, timeout; then state and partitions; then the times of update and start.
	headHex, timesHex = "0000 0000000000000007 0002 0000ea60", "0000000000000009 0000000000000008"
	ongoingHex        = headHex + "01 00000001 0001 74 00000002 00000000 00000003" + timesHex
)

func stored(s State, numbers ...int32) Txn {
	return Txn{
		Producer: Producer{7, 2}, State: s, Timeout: time.Minute, Partitions: partitions(numbers...),
		StartedMillis: 8, UpdatedMillis: 9, predecessor: Nobody,
	}
}

func TestRecordsHaveKafkasBytes(t *testing.T) {
	for text, want := range map[string]Txn{
		ongoingHex:                         stored(Ongoing, 0, 3),
		headHex + "00 ffffffff" + timesHex: stored(Empty),
		headHex + "04 00000000" + timesHex: stored(CompleteCommit),
	} {
		if got := want.Value(); !reflect.DeepEqual(got, unhex(text)) || !reflect.DeepEqual(Key("id"), unhex(keyHex)) {
			t.Errorf("%+v is stored as %x, want %s", want, got, text)
		}
		if id, got, err := Decode(unhex(keyHex), unhex(text)); id != "id" || err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s is read as %q, %+v, %v", text, id, got, err)
		}
	}
}

func TestTheFlexibleVersionIsReadInAnyOrder(t *testing.T) {
	_, got, err := Decode(unhex(keyHex), unhex("0001 0000000000000007 0002 0000ea60 02 02 0274 03 00000003 00000000 00"+timesHex+"00"))
	if want := stored(PrepareCommit, 0, 3); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
}

func TestOnlyAnUnknownKeyIsPassedOver(t *testing.T) {
	if _, _, err := Decode(unhex("0001 00"), nil); !errors.Is(err, ErrForeign) {
		t.Errorf("an unknown key gives %v", err)
	}
	for _, value := range []string{"", "0002" + ongoingHex[4:], headHex + "07 00000000" + timesHex, headHex} {
		if _, _, err := Decode(unhex(keyHex), unhex(value)); err == nil || errors.Is(err, ErrForeign) {
			t.Errorf("the value %q gives %v", value, err)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(unhex(keyHex), unhex(ongoingHex))
	f.Fuzz(func(t *testing.T, key, value []byte) {
		id, first, err := Decode(key, value)
		tooLong := false // Only the flexible version can hold such a name, and no topic has one.
		for _, tp := range first.Partitions {
			tooLong = tooLong || len(tp.Topic) > MaxIDBytes
		}
		if err != nil || !first.Known() || tooLong {
			return
		}
		if again, second, err := Decode(Key(id), first.Value()); err != nil || again != id || !reflect.DeepEqual(first, second) {
			t.Fatalf("%q %+v comes back as %q %+v, %v", id, first, again, second, err)
		}
	})
}
