package keymap

import (
	"bytes"
	"fmt"
	"testing"
)

func TestEveryKeyIsCountedInExactlyOneSlice(t *testing.T) {
	const distinct, versions = 20_000, 3
	var keys [][]byte
	for i := range distinct * versions {
		keys = append(keys, fmt.Appendf(nil, "%*d", i%distinct%40, i%distinct))
	}
	for i := range 5 { // Each of these is larger than the smallest budget.
		huge := bytes.Repeat([]byte{byte(i)}, 2*MinBudget)
		keys = append(keys, huge, huge, huge)
	}
	keys = append(keys, nil, []byte{}, []byte{}, []byte{})

	for _, budget := range []int{128 << 10, 64 << 20} {
		m, numbers, seen, slices := New[int](budget), make([]Number, len(keys)), make([]int, len(keys)), 0
		for more := true; more; more = m.Next() {
			for !m.Add(keys, numbers) {
				m.Narrow()
			}
			if slices++; m.used > budget || m.First() != (slices == 1) {
				t.Fatalf("slice %d uses %d of %d bytes; first: %t", slices, m.used, budget, m.First())
			}
			for _, value := range m.Values(nil, numbers) {
				if value != nil {
					*value++
				}
			}
			m.Find(keys, numbers)
			for i, value := range m.Values(nil, numbers) {
				if value != nil {
					seen[i] += *value
				}
			}
		}
		m.Free()
		for i, key := range keys {
			if (key == nil) != (seen[i] == 0) || key != nil && seen[i] != versions {
				t.Fatalf("key %.20q was counted %d times", key, seen[i])
			}
		}
		if (slices == 1) != (budget == 64<<20) || slices > 100 {
			t.Errorf("a budget of %d took %d slices", budget, slices)
		}
	}
}

func TestKeysWithOneHashStayApart(t *testing.T) {
	m := New[int](0)
	defer m.Free()
	for i, key := range []string{"a", "b", "ab", ""} {
		m.entry(m.insert([]byte(key), 7)).value = i
	}
	for i, key := range []string{"a", "b", "ab", ""} {
		if got := m.entry(m.find([]byte(key), 7)).value; got != i {
			t.Errorf("key %q has the value %d", key, got)
		}
	}
	if m.find([]byte("c"), 7) != 0 {
		t.Error("found a key by its hash alone")
	}
}

func TestOneKeyFitsWhateverItsSize(t *testing.T) {
	m, huge := New[int](0), make([]byte, 10*MinBudget)
	defer m.Free()
	if !m.Add([][]byte{huge}, make([]Number, 1)) || m.Add([][]byte{[]byte("more")}, make([]Number, 1)) {
		t.Error("want room for the huge key and no other")
	}
}
