package producer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/plugins/tools/internal/console"
)

const blockBytes = 64 << 10

// errLongLine stands for a line that was skipped. More lines may follow it, which none do after another error.
var errLongLine = errors.New("the line is too long")

type chunk struct {
	data []byte
	err  error
}

// readAhead sends what it reads, and never touches those bytes again. Nothing can interrupt a read of
// standard input, so nobody waits for it: it returns after the read during which ctx ends.
func readAhead(ctx context.Context, in io.Reader, chunks chan<- chunk) {
	for block := []byte(nil); ; {
		if len(block) == 0 {
			block = make([]byte, blockBytes)
		}
		n, err := in.Read(block)
		select {
		case chunks <- chunk{block[:n:n], err}:
		case <-ctx.Done():
			return
		}
		if block = block[n:]; err != nil {
			return
		}
	}
}

// lines yields lines, which the caller may keep. As in Java, they end at \n, \r or \r\n.
func lines(ctx context.Context, in io.Reader, maxBytes int) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		chunks := make(chan chunk)
		go readAhead(ctx, in, chunks)
		s := splitter{maxBytes: maxBytes}
		for {
			var c chunk
			select {
			case c = <-chunks:
			case <-ctx.Done():
				c.err = ctx.Err()
			}
			switch {
			case !s.split(c.data, yield):
			case c.err == nil:
				continue
			case !errors.Is(c.err, io.EOF):
				yield(nil, c.err)
			case len(s.begun) > 0:
				yield(s.finish(nil))
			}
			return
		}
	}
}

type splitter struct {
	maxBytes int
	// begun is the start of a line from earlier chunks. It stops growing once it is too long.
	begun   []byte
	afterCR bool
}

func (s *splitter) split(data []byte, yield func([]byte, error) bool) bool {
	ends := "\n"
	if bytes.IndexByte(data, '\r') >= 0 {
		ends = "\r\n" // The search for one byte is far quicker.
	}
	for len(data) > 0 {
		if s.afterCR {
			data, s.afterCR = bytes.TrimPrefix(data, []byte("\n")), false
		}
		end := bytes.IndexAny(data, ends)
		if end < 0 {
			s.begun = append(s.begun, data[:min(len(data), s.maxBytes+1-len(s.begun))]...)
			break
		}
		if !yield(s.finish(data[:end:end])) {
			return false
		}
		data, s.afterCR = data[end+1:], data[end] == '\r'
	}
	return true
}

func (s *splitter) finish(line []byte) ([]byte, error) {
	if len(s.begun) > 0 {
		line, s.begun = append(s.begun, line...), nil
	}
	if len(line) > s.maxBytes {
		return nil, errLongLine
	}
	return line, nil
}

// A syntax says how a line becomes a record.
type syntax struct {
	withKey, withHeaders, lenient        bool
	afterKey, afterHeaders, afterHeadKey []byte
	betweenHeaders                       *regexp.Regexp
	// null is nil if no text stands for null.
	null []byte
}

func readSyntax(p *console.Properties) (s syntax) {
	between := p.Raw("headers.separator", ",")
	s = syntax{
		withKey: p.Bool("parse.key", false), withHeaders: p.Bool("parse.headers", false), lenient: p.Bool("ignore.error", false),
		afterKey: []byte(p.Raw("key.separator", "\t")), afterHeaders: []byte(p.Raw("headers.delimiter", "\t")),
		afterHeadKey: []byte(p.Raw("headers.key.separator", ":")),
	}
	if len(s.afterKey) == 0 && s.withKey {
		p.Refuse("key.separator", "some text; quote it for the shell")
	}
	marks := []string{between, string(s.afterHeaders), string(s.afterHeadKey)}
	if len(slices.Compact(slices.Sorted(slices.Values(marks)))) < len(marks) {
		p.Fail(errors.New("headers.delimiter, headers.separator and headers.key.separator must differ from each other"))
	}
	if marker := p.Raw("null.marker", ""); p.Has("null.marker") {
		if s.null = []byte(marker); marker == string(s.afterKey) || slices.Contains(marks, marker) {
			p.Refuse("null.marker", "different from each separator")
		}
	}
	// Kafka takes this one for a regular expression. Whoever writes a bare | or * means the character.
	var err error
	if s.betweenHeaders, err = regexp.Compile(between); err != nil || s.betweenHeaders.MatchString("") {
		s.betweenHeaders, err = regexp.Compile(regexp.QuoteMeta(between))
	}
	if err != nil || between == "" {
		p.Refuse("headers.separator", "some text")
	}
	return s
}

func (s *syntax) orNull(field []byte) []byte {
	if s.null != nil && bytes.Equal(field, s.null) {
		return nil
	}
	return field
}

// parse fills a record with pieces of a line.
func (s *syntax) parse(line []byte, r *kgo.Record) error {
	if s.withHeaders {
		if headers, rest, ok := bytes.Cut(line, s.afterHeaders); ok {
			if line = rest; s.orNull(headers) != nil {
				if err := s.parseHeaders(string(headers), r); err != nil {
					return err
				}
			}
		} else if !s.lenient {
			return fmt.Errorf("it has no headers.delimiter %q; correct that property, or set ignore.error=true", s.afterHeaders)
		}
	}
	if s.withKey {
		if key, rest, ok := bytes.Cut(line, s.afterKey); ok {
			line, r.Key = rest, s.orNull(key)
		} else if !s.lenient {
			return fmt.Errorf("it has no key.separator %q; correct that property, or set ignore.error=true", s.afterKey)
		}
	}
	r.Value = s.orNull(line)
	return nil
}

func (s *syntax) parseHeaders(text string, r *kgo.Record) error {
	pairs := s.betweenHeaders.Split(text, -1)
	for text != "" && len(pairs) > 0 && pairs[len(pairs)-1] == "" {
		pairs = pairs[:len(pairs)-1]
	}
	for _, pair := range pairs {
		key, value, ok := bytes.Cut([]byte(pair), s.afterHeadKey)
		switch {
		case !ok && !s.lenient:
			return fmt.Errorf("its header %.80q has no headers.key.separator %q; correct that property, or set ignore.error=true", pair, s.afterHeadKey)
		case ok && s.orNull(key) == nil:
			return fmt.Errorf("a header's key is the null.marker %q, but can't be null", s.null)
		}
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: string(key), Value: s.orNull(value)})
	}
	return nil
}
