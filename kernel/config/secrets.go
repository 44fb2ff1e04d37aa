package config

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/configkey"
	"github.com/klamm/klamm/internal/confignode"
	"github.com/klamm/klamm/internal/secret"
	"github.com/klamm/klamm/sdk"
)

// seal returns a valid config as a node holds it.
func (l *Live) seal(e sdk.Entity, config map[string]string) (map[string]string, error) {
	s := l.Current()
	content := make(map[string]string, len(config))
	for name, value := range config {
		if s.catalog.Encrypted(e.Kind, name) {
			if encoderSecret.Get(s.broker) == "" {
				return nil, configkey.Invalid(e).Because("Password encoder secret not configured: set password.encoder.secret in the broker's config file, so that %s can be stored encrypted", name)
			}
			var err error
			if value, err = secret.Encrypt(encoderSecret.Get(s.broker), value); err != nil {
				return nil, err
			}
		}
		content[name] = value
	}
	return content, nil
}

// sift parts a node's content into the valid config, in the clear, and what is wrong with the rest.
func (s *Snapshot) sift(e sdk.Entity, content map[string]string) (valid map[string]string, faults map[string]error) {
	valid, faults = map[string]string{}, map[string]error{}
	for name, text := range content {
		value, err := text, error(nil)
		if s.catalog.Encrypted(e.Kind, name) {
			if value, err = secret.Decrypt(encoderSecret.Get(s.broker), text); err != nil {
				value, err = secret.Decrypt(oldEncoderSecret.Get(s.broker), text)
			}
		}
		if err != nil {
			faults[name] = configkey.Invalid(e).Because("%s cannot be decrypted: %s", name, err)
		} else if err := s.catalog.ValidateKey(e, name, value); err != nil {
			faults[name] = err
		} else {
			valid[name] = value
		}
	}
	return valid, faults
}

// rotateSecrets encrypts this broker's passwords anew while password.encoder.old.secret is set.
func (l *Live) rotateSecrets(ctx context.Context, a *attachment) error {
	if oldEncoderSecret.Get(l.Current().broker) == "" {
		return nil
	}
	path := confignode.Path(a.broker)
	node, err := a.session.Get(ctx, path)
	if errors.Is(err, coordination.ErrNoNode) {
		return nil
	} else if err != nil {
		return err
	}
	content, garbage := confignode.Decode(node.Data)
	if garbage != nil {
		return nil //nolint:nilerr // Loading has reported it.
	}
	valid, _ := l.Current().sift(a.broker, content)
	sealed, err := l.seal(a.broker, valid)
	if err == nil {
		maps.Copy(content, sealed)
		_, err = a.session.Commit(ctx, coordination.Set(path, confignode.Encode(content), node.Version))
	}
	if err != nil {
		return fmt.Errorf("encrypt %s with the new password.encoder.secret: %w", path, err)
	}
	return nil
}
