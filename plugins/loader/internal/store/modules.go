package store

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/plugins/internal/runtimes"
)

const (
	// Each chunk is compressed alone, so two brokers that store one file agree on what it holds, whatever their
	// compressors. Even one that doesn't shrink fits a commit of [coordination.PortableLimits].
	chunkBytes  = 512 << 10
	claimPrefix = "claim-"
)

// A Module names a file by its content.
type Module struct {
	SHA256 string `json:"sha256"`
	Bytes  int    `json:"bytes"`
}

// Identify returns the name of code.
func Identify(code []byte) Module {
	sum := sha256.Sum256(code)
	return Module{hex.EncodeToString(sum[:]), len(code)}
}

// Valid reports whether some file could have the name. Only then is it safe in a path.
func (m Module) Valid() bool {
	return len(m.SHA256) == 2*sha256.Size && strings.Trim(m.SHA256, "0123456789abcdef") == "" && m.Bytes > 0 && m.Bytes <= runtimes.MaxModuleBytes
}

func (m Module) path() string { return modulesPath + "/" + m.SHA256 }

func (m Module) chunkPaths() (paths []string) {
	for i := 0; i*chunkBytes < m.Bytes; i++ {
		paths = append(paths, fmt.Sprint(m.path(), "/", i))
	}
	return paths
}

func claimOf(s coordination.Session) string { return fmt.Sprintf("%s%x", claimPrefix, uint64(s.ID())) }

// Put writes a module's chunks, mends those that are there, and returns their size. The module is safe from
// collection until the session ends or calls [Collect].
func Put(ctx context.Context, s coordination.Session, code []byte) (storedBytes int, err error) {
	m := Identify(code)
	if err := claim(ctx, s, m); err != nil {
		return 0, err
	}
	packer, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(chunkBytes))
	if err != nil {
		return 0, err
	}
	for i, path := range m.chunkPaths() {
		chunk := packer.EncodeAll(code[i*chunkBytes:min(len(code), (i+1)*chunkBytes)], nil)
		storedBytes += len(chunk)
		if _, err = s.Commit(ctx, coordination.Create(path, chunk)); errors.Is(err, coordination.ErrNodeExists) {
			if node, readErr := s.Get(ctx, path); readErr == nil && bytes.Equal(node.Data, chunk) {
				continue
			}
			_, err = s.Commit(ctx, coordination.Set(path, chunk, coordination.AnyVersion))
		}
		if err != nil {
			return 0, err
		}
	}
	return storedBytes, nil
}

func claim(ctx context.Context, s coordination.Session, m Module) error {
	for {
		err := coordination.EnsurePath(ctx, s, m.path())
		if err == nil {
			_, err = s.Commit(ctx, coordination.CreateEphemeral(m.path()+"/"+claimOf(s), nil))
		}
		switch {
		case errors.Is(err, coordination.ErrNoNode): // It was collected in between.
		case errors.Is(err, coordination.ErrNodeExists):
			return nil
		default:
			return err
		}
	}
}

// Get returns a module's code, verified. It fails with [coordination.ErrNoNode] or [ErrDamaged] if the tree hasn't it.
func Get(ctx context.Context, s coordination.Session, m Module) ([]byte, error) {
	unpacker, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxWindow(chunkBytes))
	if err != nil {
		return nil, err
	}
	defer unpacker.Close()
	code := make([]byte, 0, m.Bytes)
	for _, path := range m.chunkPaths() {
		node, err := s.Get(ctx, path)
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", path, err)
		}
		if code, err = unpacker.DecodeAll(node.Data, code); err != nil {
			return nil, fmt.Errorf("the node %s is %w: %w", path, ErrDamaged, err)
		}
	}
	if Identify(code) != m {
		return nil, fmt.Errorf("the module in %s is %w: it has another SHA-256", m.path(), ErrDamaged)
	}
	return code, nil
}

// Collect gives up the session's claims, and deletes the modules that neither the catalog lists nor another session claims.
// What it leaves because of a concurrent change goes in a later call.
func Collect(ctx context.Context, s coordination.Session) error {
	hashes, err := s.Children(ctx, modulesPath)
	if err != nil {
		return unlessRace(err)
	}
	c, err := Read(ctx, s)
	if err != nil {
		return err
	}
	// To create and delete a node in one commit is to check that it doesn't exist.
	unchanged := []coordination.Op{coordination.Create(CatalogPath, nil), coordination.Delete(CatalogPath, coordination.AnyVersion)}
	if c.Revision > 0 {
		unchanged = []coordination.Op{coordination.Check(CatalogPath, int32(c.Revision-1))}
	}
	listed := c.versions()
	for _, hash := range hashes {
		_, keep := listed[hash]
		err = errors.Join(err, unlessRace(collect(ctx, s, Module{SHA256: hash}.path(), keep, unchanged)))
	}
	return err
}

func collect(ctx context.Context, s coordination.Session, path string, keep bool, unchanged []coordination.Op) error {
	children, err := s.Children(ctx, path)
	if err != nil {
		return err
	}
	if i := slices.Index(children, claimOf(s)); i >= 0 {
		if _, err := s.Commit(ctx, coordination.Delete(path+"/"+children[i], coordination.AnyVersion)); err != nil {
			return err
		}
		children = slices.Delete(children, i, i+1)
	}
	if keep || slices.ContainsFunc(children, func(name string) bool { return strings.HasPrefix(name, claimPrefix) }) {
		return nil
	}
	ops := slices.Clone(unchanged)
	for _, child := range children {
		ops = append(ops, coordination.Delete(path+"/"+child, coordination.AnyVersion))
	}
	// A claim that has come since fails this last step, and with it the commit.
	_, err = s.Commit(ctx, append(ops, coordination.Delete(path, coordination.AnyVersion))...)
	return err
}

func unlessRace(err error) error {
	for _, race := range []error{coordination.ErrNoNode, coordination.ErrNodeExists, coordination.ErrBadVersion, coordination.ErrNotEmpty} {
		if errors.Is(err, race) {
			return nil
		}
	}
	return err
}
