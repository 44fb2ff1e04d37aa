package klammwire

import (
	"bytes"
	"testing"
)

func FuzzWhatIsReadIsWrittenAlike(f *testing.F) {
	f.Add((&Request{Name: "loader.status", Body: []byte("{}")}).AppendTo(nil))
	f.Add((&Response{ErrorCode: 42, ErrorMessage: new("no")}).AppendTo(nil))
	f.Fuzz(func(t *testing.T, frame []byte) {
		type message interface {
			ReadFrom([]byte) error
			AppendTo([]byte) []byte
		}
		for _, pair := range [][2]message{{new(Request), new(Request)}, {new(Response), new(Response)}} {
			if pair[0].ReadFrom(frame) != nil {
				continue
			}
			written := pair[0].AppendTo(nil)
			if err := pair[1].ReadFrom(written); err != nil || !bytes.Equal(pair[1].AppendTo(nil), written) {
				t.Errorf("%+v came back as %+v, %v", pair[0], pair[1], err)
			}
		}
	})
}
