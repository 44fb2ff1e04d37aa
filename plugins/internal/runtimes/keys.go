package runtimes

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"strings"

	"github.com/klamm/klamm/kernel/config"
)

// The keys that say which files may run. They govern policies and coordination backends alike.
var (
	Dir = config.String("plugin.dir", "",
		"A folder whose .wasm files and executables are loaded as plugins at the start. An executable runs with the broker's rights.")
	Checksums = config.List("plugin.checksums", nil,
		"SHA-256 sums, in hex. If any are listed, an executable in plugin.dir is started only while it has one of them.", config.Check(checkSums))
)

func checkSums(list string) error {
	for sum := range strings.SplitSeq(list, ",") {
		if b, err := hex.DecodeString(strings.TrimSpace(sum)); err != nil || len(b) != 0 && len(b) != sha256.Size {
			return errors.New("each item must be 64 hex digits, as sha256sum prints them")
		}
	}
	return nil
}
