package statetopic

import "testing"

func TestKeysLandWhereKafkaPutsThem(t *testing.T) {
	for key, want := range map[string]int32{
		"":                   0,
		"test":               48,
		"my-group":           12, // Its hash is negative.
		"polygenelubricants": 0,  // Its hash is the smallest int32.
		"订单":                 (0x8ba2*31 + 0x5355) % 50,
		"😀":                  (0xd83d*31 + 0xde00) % 50, // Two UTF-16 units.
	} {
		if got := PartitionOf(key, 50); got != want {
			t.Errorf("PartitionOf(%q) = %d, want %d", key, got, want)
		}
	}
}
