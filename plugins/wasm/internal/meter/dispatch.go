package meter

// A dispatch is how Go's compiler, for want of a goto, gets from one basic block to another:
//
//	loop { block { block { block { br_table(next) } first } second } third }
//
// Every jump sets the local next, and goes round the loop. So each would pay a toll, though most lead
// forwards. Those are sent straight to the end of their block, which also spares them the table.
type dispatch struct {
	local  uint32
	labels []uint32 // The table's, with its default last.
	blocks int      // How many lie between the loop and the table.
	end    int      // Where in the file the table ends.
}

// peekDispatch returns the dispatch that a loop's content begins with, or nil.
func peekDispatch(r reader) *dispatch {
	r.err = new(error) // What is wrong here is reported when it is read in earnest.
	var d dispatch
	op := r.byte()
	for ; op == opBlock && r.byte() == typeNone; op = r.byte() {
		d.blocks++
	}
	if op != opLocalGet {
		return nil
	}
	if d.local = r.u32(); r.byte() != opBrTable {
		return nil
	}
	d.labels = make([]uint32, r.count(len(r.rest), "labels")+1)
	for i := range d.labels {
		d.labels[i] = r.u32()
	}
	d.end = r.position()
	return &d
}

// shortcut returns the label that a branch would get to by way of a dispatch, if that lies ahead.
// Otherwise it returns the branch's own.
func (f *function) shortcut(label uint32) uint32 {
	loop := len(f.blocks) - 1 - int(label)
	d, next, set := f.blocks[loop].dispatch, f.recent[0], f.recent[1]
	if d == nil || next.op != opI32Const || set != (instruction{op: opLocalSet, operand: d.local}) {
		return label
	}
	chosen := d.labels[min(next.operand, uint32(len(d.labels)-1))]
	target := loop + d.blocks - int(chosen)
	if target <= loop || target >= len(f.blocks) || f.blocks[target].start > d.end {
		return label // It is no block of the dispatch, or one that has ended.
	}
	return uint32(len(f.blocks) - 1 - target)
}
