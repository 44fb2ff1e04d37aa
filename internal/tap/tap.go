// Package tap lets a test listen to what a pure state machine is told, so that it can tell another the same.
package tap

// A Tap is given the name and the arguments of each call, and must not change them. A module may provide one,
// which then hears the broker's controller.
type Tap func(call string, args ...any)

// Note does nothing if t is nil.
func (t Tap) Note(call string, args ...any) {
	if t != nil {
		t(call, args...)
	}
}
