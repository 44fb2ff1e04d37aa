package properties

import "strings"

// Doubt returns why the entry's value is probably not what its author meant, or "". The text
// continues the words "the value", and never quotes the value, which may be a secret.
func (e Entry) Doubt() string {
	if hasStrayBackslash(e.Raw) {
		return `has a single backslash, which is an escape in this file; in a path, write / or \\`
	}
	if strings.Contains(e.Raw, " #") || strings.Contains(e.Raw, "\t#") {
		return "includes the text after #, since a comment must be on a line of its own"
	}
	return ""
}

// hasStrayBackslash looks for an escape that Java's own writer would not have written. It takes
// C:\temp for a path, although \t is a proper escape.
func hasStrayBackslash(raw string) bool {
	for i := 0; i+1 < len(raw); i++ {
		if raw[i] != '\\' {
			continue
		}
		afterDrive := i >= 2 && raw[i-1] == ':' && (i == 2 || raw[i-3] == ',')
		if i++; raw[i] != '\\' && (afterDrive || !strings.ContainsRune(`tnrfu =:#!"`, rune(raw[i]))) {
			return true
		}
	}
	return false
}
