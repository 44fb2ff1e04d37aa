package zookeeper

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/klamm/klamm/coordination/zookeeper"
	"github.com/klamm/klamm/internal/jaas"
)

var errNoSection = errors.New("it has no such section")

// saslLogin returns the login in a JAAS file: the one given, or else the one that Kafka would read
// with these options on its command line. It returns nil if there is to be none.
func saslLogin(file, javaOptions string) (*zookeeper.Login, error) {
	inherited := file == ""
	if inherited && !strings.EqualFold(jaas.Property(javaOptions, "zookeeper.sasl.client"), "false") {
		file = jaas.FileOf(javaOptions)
	}
	if file == "" {
		return nil, nil
	}
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("read the JAAS file that %s or KAFKA_OPTS names: %w", jaasFile.Name(), err)
	}
	section := cmp.Or(jaas.Property(javaOptions, "zookeeper.sasl.clientconfig"), "Client")
	login, err := loginIn(string(text), section)
	switch {
	case inherited && errors.Is(err, errNoSection):
		return nil, nil // The file is only for Kafka's listeners.
	case err != nil:
		return nil, fmt.Errorf("read section %s of the JAAS file %q: %w", section, file, err)
	}
	return login, nil
}

func loginIn(text, section string) (*zookeeper.Login, error) {
	sections, err := jaas.ParseFile(text)
	if err != nil || len(sections[section]) == 0 {
		return nil, cmp.Or(err, errNoSection)
	}
	entry := sections[section][0]
	// Operators name Kafka's PlainLoginModule here too; ZooKeeper's client treats it alike.
	if entry.Module != "DigestLoginModule" && entry.Module != "PlainLoginModule" {
		return nil, fmt.Errorf("the login module is %.100q, but Klamm can log in only with a DigestLoginModule", entry.Module)
	}
	user, password, ok := entry.Login()
	if !ok {
		return nil, errors.New("it needs a username and a password")
	}
	return &zookeeper.Login{User: user, Password: password}, nil
}
