// Package secret encrypts the passwords in dynamic config, in the format of Kafka 3.9's
// PasswordEncoder with its default algorithms, so that either broker reads what the other stored.
package secret

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

const (
	keyFactory    = "PBKDF2WithHmacSHA512"
	cipherName    = "AES/CBC/PKCS5Padding"
	keyBits       = 128
	iterations    = 4096
	maxIterations = 1 << 20
	saltBytes     = 256
)

var (
	errFormat      = errors.New("it is not encrypted with " + keyFactory + " and " + cipherName)
	errWrongSecret = errors.New("it was encrypted with another password.encoder.secret; give that one as password.encoder.old.secret")
)

// Encrypt returns password as it is stored. Two calls never return the same text.
func Encrypt(secret, password string) (string, error) {
	salt, iv := make([]byte, saltBytes), make([]byte, aes.BlockSize)
	rand.Read(salt)
	rand.Read(iv)
	block, err := newBlock(secret, salt, iterations, keyBits)
	if err != nil {
		return "", err
	}
	padding := aes.BlockSize - len(password)%aes.BlockSize
	data := append([]byte(password), bytes.Repeat([]byte{byte(padding)}, padding)...)
	cipher.NewCBCEncrypter(block, iv).CryptBlocks(data, data)
	b64 := base64.StdEncoding.EncodeToString
	return fmt.Sprintf("keyFactoryAlgorithm:%s,cipherAlgorithm:%s,keyLength:%d,salt:%s,iterations:%d,"+
		"initializationVector:%s,encryptedPassword:%s,passwordLength:%d",
		keyFactory, cipherName, keyBits, b64(salt), iterations, b64(iv), b64(data), javaLength(password)), nil
}

// Decrypt is the inverse of [Encrypt].
func Decrypt(secret, stored string) (string, error) {
	fields := map[string]string{}
	for pair := range strings.SplitSeq(stored, ",") {
		name, value, _ := strings.Cut(strings.TrimSpace(pair), ":")
		fields[name] = value
	}
	// A field that does not parse becomes zero or short, and fails one of the checks below.
	number := func(name string) int { n, _ := strconv.Atoi(fields[name]); return n }
	binary := func(name string) []byte { b, _ := base64.StdEncoding.DecodeString(fields[name]); return b }
	iv, data, rounds, bits := binary("initializationVector"), binary("encryptedPassword"), number("iterations"), number("keyLength")
	if fields["keyFactoryAlgorithm"] != keyFactory || fields["cipherAlgorithm"] != cipherName ||
		len(iv) != aes.BlockSize || len(data) == 0 || len(data)%aes.BlockSize != 0 ||
		rounds < 1 || rounds > maxIterations || bits < 128 || bits > 256 {
		return "", errFormat
	}
	block, err := newBlock(secret, binary("salt"), rounds, bits)
	if err != nil {
		return "", err
	}
	cipher.NewCBCDecrypter(block, iv).CryptBlocks(data, data)
	padding := int(data[len(data)-1])
	password, padded := bytes.CutSuffix(data, bytes.Repeat([]byte{byte(padding)}, padding))
	if !padded || padding == 0 || !utf8.Valid(password) || javaLength(string(password)) != number("passwordLength") {
		return "", errWrongSecret
	}
	return string(password), nil
}

func newBlock(secret string, salt []byte, rounds, bits int) (cipher.Block, error) {
	key, err := pbkdf2.Key(sha512.New, secret, salt, rounds, bits/8)
	if err != nil {
		return nil, err
	}
	return aes.NewCipher(key)
}

func javaLength(s string) int { return len(utf16.Encode([]rune(s))) }
