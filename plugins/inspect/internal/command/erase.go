package command

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/plugins/internal/cleanup/report"
)

// maxKeyFileBytes is far more than the keys that a topic's config has room for.
const maxKeyFileBytes = 16 << 20

type eraseOptions struct {
	*options
	keys, hexKeys []string
	file, redact  string
	wait, forget  bool
	timeout       time.Duration
}

func (o *options) eraseCommand() *cobra.Command {
	e := &eraseOptions{options: o}
	cmd := &cobra.Command{
		Use:   "erase --topic NAME [--key KEY]... [--redact VALUE] [--wait]",
		Short: "Remove or redact the records of given keys on every replica, or show how far that has come",
		Long: "Adds the erase policy to the topic, and the keys to its list. Only their SHA-256 hashes leave this command.\n" +
			"While a key is listed, records that are written with it later are erased too. Without a key, it shows the state.",
		Example: `  klamm cleanup erase --topic users --key ana@example.com --wait
  klamm cleanup erase --topic users --keys-from leavers.txt --redact '{}'
  klamm cleanup erase --topic users
  klamm cleanup erase --topic users --forget`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return errors.New("each key needs a --key of its own")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error { return e.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&e.keys, "key", nil, "a `KEY` to erase; repeat it for more")
	flags.StringArrayVar(&e.hexKeys, "key-hex", nil, "a binary key, as its bytes in `HEX`")
	flags.StringVar(&e.file, "keys-from", "", "a `FILE` with a key on each line, or - for standard input")
	flags.StringVar(&e.redact, "redact", "", "keep the keys' records, with this `VALUE` in place of theirs")
	flags.BoolVar(&e.wait, "wait", false, "return only when every replica is done")
	flags.DurationVar(&e.timeout, "timeout", time.Hour, "how long --wait waits before it fails; the erasure goes on")
	flags.BoolVar(&e.forget, "forget", false, "take the policy and its list off the topic, if every replica is done")
	return cmd
}

func (e *eraseOptions) run(cmd *cobra.Command) error {
	hashes, err := e.hashes(cmd.InOrStdin())
	if err != nil {
		return err
	}
	req := report.EraseRequest{Hashes: hashes}
	if cmd.Flags().Changed("redact") {
		req.Redact = &e.redact
	}
	method, body := http.MethodGet, any(nil)
	switch {
	case e.forget && (len(hashes) > 0 || e.wait):
		return errors.New("--forget takes no key and no --wait: erase first, and forget when that is done")
	case req.Redact != nil && len(hashes) == 0:
		return errors.New("--redact needs a --key")
	case e.forget:
		method = http.MethodDelete
	case len(hashes) > 0:
		method, body = http.MethodPost, req
	}
	return e.connect(cmd, func(do call) error {
		var state report.Erasure
		if err := do(method, "/erase", body, &state); err != nil {
			return err
		}
		if err := e.await(cmd, do, &state); err != nil {
			return err
		}
		if err := e.print(cmd, state, func(w io.Writer) { e.erasure(w, state) }); err != nil {
			return err
		}
		if e.wait && state.State == report.ErasurePending {
			return errors.New("the erasure is still pending, and goes on without this command")
		}
		return nil
	})
}

func (e *eraseOptions) await(cmd *cobra.Command, do call, state *report.Erasure) error {
	ctx, cancel := context.WithTimeout(cmd.Context(), e.timeout)
	defer cancel()
	var backoff wake.Backoff
	for shown := ""; e.wait && state.State == report.ErasurePending; {
		first := state.Pending[0]
		line := fmt.Sprintf("pending on %d of %s; %s: %s", len(state.Pending), human.Count(state.Replicas, "replica"), place(first.Place), first.Why)
		if line != shown {
			fmt.Fprintln(cmd.ErrOrStderr(), human.Text(line))
			shown = line
		}
		if !wake.Sleep(ctx, backoff.Next()) {
			break
		}
		*state = report.Erasure{}
		if err := do(http.MethodGet, "/erase", nil, state); err != nil {
			return err
		}
	}
	return nil
}

// hashes never puts a key in an error.
func (e *eraseOptions) hashes(stdin io.Reader) (hashes []string, _ error) {
	add := func(key []byte) { hashes = append(hashes, fmt.Sprintf("%x", sha256.Sum256(key))) }
	for _, key := range e.keys {
		if key == "" {
			return nil, errors.New("--key is empty; if you mean the key of no bytes, give --key-hex ''")
		}
		add([]byte(key))
	}
	for _, text := range e.hexKeys {
		key, err := hex.DecodeString(text)
		if err != nil {
			return nil, errors.New("--key-hex takes two hex digits for each byte of the key")
		}
		add(key)
	}
	if e.file == "" {
		return hashes, nil
	}
	keys, err := readKeys(e.file, stdin)
	if err != nil {
		return nil, fmt.Errorf("--keys-from %s: %w", e.file, err)
	}
	for _, key := range keys {
		add(key)
	}
	return hashes, nil
}

// readKeys returns the lines that aren't empty. A key that came out wrong would be reported as erased, so it
// takes off what editors add, and refuses what it can't be sure of.
func readKeys(name string, from io.Reader) ([][]byte, error) {
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		from = file
	}
	data, err := io.ReadAll(io.LimitReader(from, maxKeyFileBytes+1))
	keys := bytes.FieldsFunc(bytes.TrimPrefix(data, []byte("\ufeff")), func(r rune) bool { return r == '\n' || r == '\r' })
	switch {
	case err != nil:
		return nil, err
	case len(data) > maxKeyFileBytes:
		return nil, fmt.Errorf("it is larger than %s", human.Size(maxKeyFileBytes))
	case bytes.IndexByte(data, 0) >= 0:
		return nil, errors.New("it is binary or UTF-16: save it as UTF-8, or use --key-hex")
	case len(keys) == 0:
		return nil, errors.New("it has no key")
	}
	for i, key := range keys {
		if len(bytes.TrimSpace(key)) != len(key) {
			return nil, fmt.Errorf("key %d starts or ends with a space: remove that, or give the key with --key", i+1)
		}
	}
	return keys, nil
}

func (o *options) erasure(w io.Writer, e report.Erasure) {
	what := fmt.Sprintf("%s to remove and %d to redact", human.Count(e.Keys, "key"), e.Redacted)
	switch e.State {
	case report.ErasureNone:
		fmt.Fprintf(w, "Topic %s lists no key to erase.\n", o.topic)
	case report.ErasureDone:
		fmt.Fprintf(w, "Erasure is done on %d of %s: %s.\n", e.Replicas, human.Count(e.Replicas, "replica"), what)
	default:
		fmt.Fprintf(w, "Erasure is pending on %d of %s: %s.\n", len(e.Pending), human.Count(e.Replicas, "replica"), what)
		var rows []row
		for _, p := range e.Pending {
			rows = append(rows, row{p.Partition, p.Broker, p.Why})
		}
		o.table(w, "PARTITION\tBROKER\tWHY", rows, "")
	}
}
