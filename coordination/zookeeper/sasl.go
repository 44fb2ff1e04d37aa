package zookeeper

import (
	"crypto/md5" //nolint:gosec // The mechanism prescribes it.
	"crypto/rand"
	"crypto/subtle"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/klamm/klamm/coordination"
)

const (
	opSASL         = 102
	codeAuthFailed = -115
	saslRealm      = "zk-sasl-md5"
	saslURI        = "zookeeper/" + saslRealm
)

var saslNonce = regexp.MustCompile(`(?:^|,)nonce="([^"\\]+)"`)

// logInBySASL runs DIGEST-MD5 (RFC 2831), which the client library lacks, on a fresh connection.
func logInBySASL(conn io.ReadWriter, login Login) error {
	challenge, err := exchangeSASL(conn, "")
	if err != nil {
		return err
	}
	match := saslNonce.FindStringSubmatch(challenge)
	if match == nil {
		return fmt.Errorf("%w: the server doesn't offer DIGEST-MD5", coordination.ErrDenied)
	}
	nonce, ourNonce := match[1], rand.Text()
	proof := func(method string) string {
		secret := hashMD5(latin1(login.User) + ":" + saslRealm + ":" + latin1(login.Password))
		key := hashMD5(secret + ":" + nonce + ":" + ourNonce)
		return fmt.Sprintf("%x", hashMD5(fmt.Sprintf("%x:%s:00000001:%s:auth:%x", key, nonce, ourNonce, hashMD5(method+":"+saslURI))))
	}
	verdict, err := exchangeSASL(conn, fmt.Sprintf(
		`charset=utf-8,username="%s",realm="%s",nonce="%s",nc=00000001,cnonce="%s",digest-uri="%s",response=%s,qop=auth`,
		strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(login.User), saslRealm, nonce, ourNonce, saslURI, proof("AUTHENTICATE")))
	if err != nil {
		return err
	}
	if subtle.ConstantTimeCompare([]byte(verdict), []byte("rspauth="+proof(""))) != 1 {
		return fmt.Errorf("%w: the server doesn't know this user and password", coordination.ErrDenied)
	}
	return nil
}

// exchangeSASL sends one token and returns the server's.
func exchangeSASL(conn io.ReadWriter, token string) (string, error) {
	request := binary.BigEndian.AppendUint32(make([]byte, 4), opSASL) // After a request id of 0.
	if _, err := conn.Write(appendFrame(nil, appendFrame(request, []byte(token)))); err != nil {
		return "", err
	}
	// The reply has a request id (4 bytes), a zxid (8), an error code (4) and the token's length (4).
	reply, err := readFrame(conn)
	if err != nil {
		return "", err
	}
	if len(reply) < 16 {
		return "", errors.New("the SASL reply is cut short")
	}
	switch code := int32(binary.BigEndian.Uint32(reply[12:])); code {
	case 0:
		return string(reply[min(20, len(reply)):]), nil
	case codeAuthFailed:
		return "", fmt.Errorf("%w: the server doesn't know this user and password, or has no SASL login", coordination.ErrDenied)
	default:
		return "", fmt.Errorf("%w: the server answered with error %d", coordination.ErrDenied, code)
	}
}

func hashMD5(s string) string {
	sum := md5.Sum([]byte(s)) //nolint:gosec // The mechanism prescribes it.
	return string(sum[:])
}

// latin1 converts s to ISO 8859-1 if all of it can be, as the mechanism demands before hashing.
func latin1(s string) string {
	b := make([]byte, 0, len(s))
	for _, r := range s {
		if r > 0xff {
			return s
		}
		b = append(b, byte(r))
	}
	return string(b)
}
