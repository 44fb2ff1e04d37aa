// Package principal turns a client's certificate into a user's name, as Kafka does.
package principal

import (
	"encoding/asn1"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"slices"
	"strings"
	"unicode/utf16"
)

type attribute struct {
	Type  asn1.ObjectIdentifier
	Value asn1.RawValue
}

// relativeNameSET is a part of a name. Package asn1 goes by the suffix.
type relativeNameSET []attribute

// keywords are those of RFC 2253. Java writes any other attribute, even an email address, in numbers.
var keywords = map[string]string{
	"2.5.4.3": "CN", "2.5.4.6": "C", "2.5.4.7": "L", "2.5.4.8": "ST", "2.5.4.9": "STREET", "2.5.4.10": "O", "2.5.4.11": "OU",
	"0.9.2342.19200300.100.1.25": "DC", "0.9.2342.19200300.100.1.1": "UID",
}

// DistinguishedName spells a certificate's raw subject as Java's X500Principal.getName does.
// ACLs hold names in that spelling, and Go's own differs in order and in escapes.
func DistinguishedName(subject []byte) (string, error) {
	var sequence []relativeNameSET
	if _, err := asn1.Unmarshal(subject, &sequence); err != nil {
		return "", errors.New("the certificate's subject is malformed")
	}
	var parts []string
	for _, set := range slices.Backward(sequence) {
		var attributes []string
		for _, a := range set {
			attributes = append(attributes, a.String())
		}
		parts = append(parts, strings.Join(attributes, "+"))
	}
	return strings.Join(parts, ","), nil
}

func (a attribute) String() string {
	keyword, known := keywords[a.Type.String()]
	text, isText := decode(a.Value)
	switch {
	case !known:
		return a.Type.String() + "=#" + hex.EncodeToString(a.Value.FullBytes)
	case !isText:
		return keyword + "=#" + hex.EncodeToString(a.Value.FullBytes)
	}
	const blanks = " \r"
	start, end := len(text)-len(strings.TrimLeft(text, blanks)), len(strings.TrimRight(text, blanks))
	spelled := []byte(keyword + "=")
	for i, b := range []byte(text) {
		switch {
		case b == 0:
			spelled = append(spelled, `\00`...)
		case i < start || i >= end || strings.IndexByte(`,=+<>#;"\`, b) >= 0:
			spelled = append(spelled, '\\', b)
		default:
			spelled = append(spelled, b)
		}
	}
	return string(spelled)
}

func decode(v asn1.RawValue) (text string, isText bool) {
	switch v.Tag {
	case asn1.TagUTF8String, asn1.TagPrintableString, asn1.TagIA5String, asn1.TagGeneralString:
		return string(v.Bytes), true
	case asn1.TagT61String:
		latin1 := make([]rune, len(v.Bytes))
		for i, b := range v.Bytes {
			latin1[i] = rune(b)
		}
		return string(latin1), true
	case asn1.TagBMPString:
		units := make([]uint16, len(v.Bytes)/2)
		_, err := binary.Decode(v.Bytes, binary.BigEndian, units)
		return string(utf16.Decode(units)), err == nil
	}
	return "", false
}
