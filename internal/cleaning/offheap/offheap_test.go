package offheap

import "testing"

func TestItemsStayOffTheHeapUntilTheyOutgrowTheirRoom(t *testing.T) {
	const room = 1000
	var s Slice[int64]
	defer s.Free()
	s.Reserve(8 * room)
	fill := func(n int64) {
		s.Items = s.Items[:0]
		for i := range n {
			s.Items = append(s.Items, i)
		}
	}
	if fill(room); cap(s.Items) != room || s.mapped[8] == 0 && s.mapped[15] == 0 {
		t.Errorf("%d items are not in the mapping", room)
	}
	if fill(2 * room); s.Items[1] != 1 || s.Items[2*room-1] != 2*room-1 {
		t.Error("items were lost when they moved")
	}
	if s.Reserve(-1); s.Items != nil {
		t.Error("a reservation that failed left items")
	}
}
