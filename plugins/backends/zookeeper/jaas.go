package zookeeper

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/klamm/klamm/coordination/zookeeper"
)

var errNoSection = errors.New("it has no such section")

// saslLogin returns the login in a JAAS file: the one given, or else the one that Kafka would read
// with these options on its command line. It returns nil if there is to be none.
func saslLogin(file, javaOptions string) (*zookeeper.Login, error) {
	property := func(name string) (value string) {
		for option := range strings.FieldsSeq(javaOptions) {
			if v, ok := strings.CutPrefix(option, "-D"+name+"="); ok {
				value = v
			}
		}
		return value
	}
	inherited := file == ""
	if inherited && !strings.EqualFold(property("zookeeper.sasl.client"), "false") {
		file = strings.TrimPrefix(property("java.security.auth.login.config"), "=")
	}
	if file == "" {
		return nil, nil
	}
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("read the JAAS file that %s or KAFKA_OPTS names: %w", jaasFile.Name(), err)
	}
	section := cmp.Or(property("zookeeper.sasl.clientconfig"), "Client")
	login, err := parseJAAS(string(text), section)
	switch {
	case inherited && errors.Is(err, errNoSection):
		return nil, nil // The file is only for Kafka's listeners.
	case err != nil:
		return nil, fmt.Errorf("read section %s of the JAAS file %q: %w", section, file, err)
	}
	return login, nil
}

// jaasToken matches a comment, a quoted string, a mark or a word.
var jaasToken = regexp.MustCompile(`(?s)//[^\n]*|/\*.*?\*/|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|[{};=]|[^\s{};=]+`)

// parseJAAS reads a section of the form: Client { Module flag name="value" ...; };
// Its errors quote no option, since that may be a password.
func parseJAAS(text, section string) (*zookeeper.Login, error) {
	tokens := slices.DeleteFunc(jaasToken.FindAllString(strings.TrimPrefix(text, "\ufeff"), -1), func(token string) bool {
		return strings.HasPrefix(token, "//") || strings.HasPrefix(token, "/*")
	})
	for len(tokens) >= 2 && (tokens[0] != section || tokens[1] != "{") {
		tokens = tokens[1:]
	}
	if len(tokens) < 2 {
		return nil, errNoSection
	}
	end := slices.Index(tokens, ";")
	if end < 4 || slices.Contains(tokens[:end], "}") {
		return nil, errors.New(`expected a login module, a flag such as "required", its options and ";"`)
	}
	// Operators name Kafka's PlainLoginModule here too; ZooKeeper's client treats it alike.
	if module := tokens[2]; !strings.HasSuffix(module, ".DigestLoginModule") && !strings.HasSuffix(module, ".PlainLoginModule") {
		return nil, fmt.Errorf("the login module is %.100q, but Klamm can log in only with a DigestLoginModule", module)
	}
	options := make(map[string]string)
	for option := range slices.Chunk(tokens[4:end], 3) {
		if len(option) < 3 || option[1] != "=" {
			return nil, errors.New(`expected options of the form name="value"`)
		}
		options[option[0]] = unquote(option[2])
	}
	if options["username"] == "" || options["password"] == "" {
		return nil, errors.New("it needs a username and a password")
	}
	return &zookeeper.Login{User: options["username"], Password: options["password"]}, nil
}

func unquote(token string) string {
	if last := len(token) - 1; last < 1 || token[0] != token[last] || token[0] != '"' && token[0] != '\'' {
		return token
	}
	return strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\'`, `'`, `\n`, "\n", `\t`, "\t").Replace(token[1 : len(token)-1])
}
