package history

import (
	"slices"
	"testing"
)

var (
	plain = Partition{Topic: "plain"}
	table = Partition{Topic: "table", Compacted: true}
)

// sound returns a history that has one of everything that a correct cluster may do.
func sound() *History {
	h := &History{Transactions: map[string]Outcome{"committed": Acknowledged, "aborted": Failed, "took": Unknown, "did not take": Unknown}}
	for _, w := range []struct {
		Write
		kept bool
	}{
		{Write{Record{plain, 0, "a", "", false}, "p", "", Acknowledged}, true},
		{Write{Record{plain, 1, "b", "", false}, "p", "", Acknowledged}, true},
		{Write{Record{plain, 2, "unsure", "", false}, "p", "", Unknown}, true},
		{Write{Record{plain, None, "vanished", "", false}, "p", "", Unknown}, false},
		{Write{Record{plain, None, "refused", "", false}, "q", "", Failed}, false},
		{Write{Record{plain, 3, "c", "", false}, "t", "committed", Acknowledged}, true},
		{Write{Record{plain, 5, "d", "", false}, "t", "aborted", Acknowledged}, false},
		{Write{Record{plain, 7, "e", "", false}, "t", "took", Acknowledged}, true},
		{Write{Record{plain, 8, "f", "", false}, "t", "took", Acknowledged}, true},
		{Write{Record{plain, 10, "g", "", false}, "t", "did not take", Acknowledged}, false},
		{Write{Record{plain, 12, "last", "", false}, "p", "", Acknowledged}, true},
		{Write{Record{table, 0, "old", "k", false}, "p", "", Acknowledged}, false},
		{Write{Record{table, 1, "new", "k", false}, "p", "", Acknowledged}, true},
		{Write{Record{table, 2, "deleted", "gone", false}, "p", "", Acknowledged}, false},
		{Write{Record{table, 3, "tombstone", "gone", true}, "p", "", Acknowledged}, false},
		{Write{Record{table, 4, "aborted tombstone", "k", true}, "t", "aborted", Acknowledged}, false},
	} {
		if w.kept {
			h.Final = append(h.Final, w.Record)
		}
		if w.Outcome != Acknowledged {
			w.Offset = None
		}
		h.Writes = append(h.Writes, w.Write)
	}
	h.Polls = map[string][]Record{"reader": slices.Clone(h.Final[:3])}
	h.Commits = []Commit{
		{"group", 10, "", Acknowledged, 1, 2},
		{"group", 20, "", Acknowledged, 3, 4},
		{"group", 30, "", Unknown, 6, 7},
		{"race", 2, "", Acknowledged, 1, 4},
		{"race", 1, "", Acknowledged, 2, 3},
		{"of committed", 1, "committed", Unknown, 1, 2},
		{"of aborted", 1, "aborted", Unknown, 1, 2},
		{"of took", 1, "took", Unknown, 1, 2},
		{"of did not take", 1, "did not take", Unknown, 1, 2},
	}
	h.Lookups = []Lookup{
		{"group", 20, 5}, {"group", 30, 8}, {"race", 2, 8},
		{"of committed", 1, 8}, {"of aborted", None, 8}, {"of took", 1, 8}, {"of did not take", None, 8},
	}
	return h
}

func (h *History) write(id string) *Write {
	return &h.Writes[slices.IndexFunc(h.Writes, func(w Write) bool { return w.ID == id })]
}

func (h *History) drop(ids ...string) {
	h.Final = slices.DeleteFunc(h.Final, func(r Record) bool { return slices.Contains(ids, r.ID) })
}

func (h *History) show(id string, offset int64) {
	r := h.write(id).Record
	r.Offset = offset
	h.Final = append(h.Final, r)
	slices.SortStableFunc(h.Final, func(a, b Record) int { return int(a.Offset - b.Offset) })
}

// find changes the last lookup of a slot.
func (h *History) find(slot string, value int64) {
	for i, l := range slices.Backward(h.Lookups) {
		if l.Slot == slot {
			h.Lookups[i].Value = value
			return
		}
	}
}

func TestSoundHistoryHasNoAnomaly(t *testing.T) {
	if found := sound().Check(); len(found) > 0 {
		t.Error(found)
	}
}

func TestReaderOfACompactedTopicMayPassOnlyOutdatedVersions(t *testing.T) {
	for passed, want := range map[string]int{"outdated": 0, "alone": 1} {
		h := &History{}
		for i, r := range [][2]string{{"first", "f"}, {"outdated", "k"}, {"alone", "a"}, {"latest", "k"}} {
			h.Final = append(h.Final, Record{table, int64(i), r[0], r[1], false})
			h.Writes = append(h.Writes, Write{h.Final[i], "p", "", Acknowledged})
		}
		h.Polls = map[string][]Record{"reader": slices.DeleteFunc(slices.Clone(h.Final), func(r Record) bool { return r.ID == passed })}
		if found := h.Check(); len(found) != want || want > 0 && found[0].Kind != Skipped {
			t.Errorf("a reader that passes %q: %v", passed, found)
		}
	}
}

func TestEachAnomalyIsReported(t *testing.T) {
	for _, test := range []struct {
		name  string
		want  Kind
		spoil func(*History)
	}{
		{"an acknowledged record is gone", Lost, func(h *History) { h.drop("last") }},
		{"a polled record is gone", Lost, func(h *History) { h.drop("unsure") }},
		{"a committed transaction is gone", Lost, func(h *History) { h.drop("c"); h.Lookups = h.Lookups[:3] }},
		{"compaction takes a key's last value", Lost, func(h *History) { h.drop("new") }},
		{"compaction keeps the older value", Lost, func(h *History) { h.drop("new"); h.show("old", 0) }},
		{"a deleted value comes back", Lost, func(h *History) { h.show("deleted", 2) }},
		{"a retry is stored again", Doubled, func(h *History) { h.show("last", 13) }},
		{"a record has moved", Doubled, func(h *History) { h.drop("last"); h.show("last", 13) }},
		{"an offset is acknowledged twice", Conflict, func(h *History) { h.write("d").Offset = 3 }},
		{"a poll had another record", Conflict, func(h *History) { h.Polls["other"] = []Record{{plain, 3, "c", "garbled", false}} }},
		{"a producer is overtaken by itself", Reordered, func(h *History) { h.Writes[0], h.Writes[1] = h.Writes[1], h.Writes[0] }},
		{"a reader goes back", Reordered, func(h *History) { h.Polls["reader"] = append(h.Polls["reader"], h.Final[1]) }},
		{"a reader passes a record", Skipped, func(h *History) { h.Polls["reader"] = slices.Delete(h.Polls["reader"], 1, 2) }},
		{"an aborted record is kept", Aborted, func(h *History) { h.show("d", 5) }},
		{"an aborted record was polled", Aborted, func(h *History) { h.Polls["other"] = []Record{h.write("d").Record} }},
		{"a refused record is kept", Aborted, func(h *History) { h.show("refused", 4) }},
		{"an aborted offset counts", Aborted, func(h *History) { h.find("of aborted", 1) }},
		{"a record comes from nowhere", Invented, func(h *History) { h.Final = append(h.Final, Record{plain, 13, "?", "", false}) }},
		{"an offset comes from nowhere", Invented, func(h *History) { h.find("group", 31) }},
		{"a transaction lacks a record", Partial, func(h *History) { h.drop("f") }},
		{"a transaction lacks its offset", Partial, func(h *History) { h.find("of took", None) }},
		{"a transaction has only its offset", Partial, func(h *History) { h.find("of did not take", 1) }},
		{"an older offset returns", WentBack, func(h *History) { h.find("group", 10) }},
		{"an offset is gone", WentBack, func(h *History) { h.find("group", None) }},
		{"an offset that was seen is undone", WentBack, func(h *History) { h.Lookups = append(h.Lookups, Lookup{"group", 20, 9}) }},
	} {
		t.Run(test.name, func(t *testing.T) {
			h := sound()
			test.spoil(h)
			found := h.Check()
			if len(found) == 0 || slices.ContainsFunc(found, func(a Anomaly) bool { return a.Kind != test.want }) {
				t.Errorf("got %v, want only %q", found, test.want)
			}
		})
	}
}
