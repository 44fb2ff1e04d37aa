package scramcred

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A Spec is a credential as Kafka's tools take it on their command lines.
type Spec struct {
	Mechanism Mechanism
	Name      string
	Salted
}

var (
	specStart = regexp.MustCompile(`^[\s,;]*(SCRAM-SHA-256|SCRAM-SHA-512)\s*=\s*\[`)
	specField = regexp.MustCompile(`^\s*(name|password|iterations|salt|saltedpassword)\s*=\s*(?:"([^"]*)"\s*|([^,\]]*))([,\]])`)

	errSpec = errors.New(`write each user as SCRAM-SHA-512=[name=admin,password=secret] or with SCRAM-SHA-256, and a value that has "," or "]" in quotes`)
)

// ParseSpecs reads what kafka-storage takes after --add-scram, any number of times:
//
//	SCRAM-SHA-512=[name=ana,password="a,b"],SCRAM-SHA-256=[name=bo,iterations=8192,salt=c2FsdA==,saltedpassword=...]
//
// Its errors quote nothing.
func ParseSpecs(text string) (specs []Spec, _ error) {
	for strings.Trim(text, " \t\r\n,;") != "" {
		start := specStart.FindStringSubmatch(text)
		if start == nil {
			return nil, errSpec
		}
		text = text[len(start[0]):]
		fields := map[string]string{}
		for closed := false; !closed; {
			field := specField.FindStringSubmatch(text)
			if field == nil || fields[field[1]] != "" {
				return nil, errSpec
			}
			fields[field[1]], closed, text = field[2]+strings.TrimSpace(field[3]), field[4] == "]", text[len(field[0]):]
		}
		spec, err := newSpec(Mechanism(start[1]), fields)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(specs, func(s Spec) bool { return s.Mechanism == spec.Mechanism && s.Name == spec.Name }) {
			return nil, errors.New("a user is named twice for one mechanism")
		}
		specs = append(specs, spec)
	}
	return specs, nil
}

func newSpec(m Mechanism, fields map[string]string) (s Spec, err error) {
	s = Spec{Mechanism: m, Name: fields["name"]}
	iterations, notNumber := strconv.Atoi(cmp.Or(fields["iterations"], strconv.Itoa(MinIterations)))
	salt, badSalt := base64.StdEncoding.DecodeString(fields["salt"])
	salted, badSalted := base64.StdEncoding.DecodeString(fields["saltedpassword"])
	switch password := fields["password"]; {
	case notNumber != nil || iterations < MinIterations || iterations > MaxIterations:
		err = fmt.Errorf("iterations must be a number from %d to %d", MinIterations, MaxIterations)
	case badSalt != nil || badSalted != nil:
		err = errors.New("salt and saltedpassword must be base64")
	case password != "" && len(salt) > 0:
		s.Salted, err = m.SaltWith(salt, password, iterations)
	case password != "":
		s.Salted, err = m.Salt(password, iterations)
	case len(salt) > 0 && len(salted) == m.Hash().Size():
		s.Salted = Salted{Salt: salt, Password: salted, Iterations: iterations}
	default:
		err = fmt.Errorf("%s needs a password, or a salt and a saltedpassword of %d bytes", m, m.Hash().Size())
	}
	return s, err
}
