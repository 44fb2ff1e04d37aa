package keystore

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/aes"
	"crypto/cipher"
	"crypto/des"
	"crypto/md5"
	"crypto/pbkdf2"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/binary"
	"fmt"
	"hash"
	"slices"
	"unicode/utf16"
)

// maxIterations bounds the time that a damaged file can take. It is Java's limit.
const maxIterations = 5_000_000

const (
	oidPBES2         = "1.2.840.113549.1.5.13"
	oidPBKDF2        = "1.2.840.113549.1.5.12"
	oidMD5DES        = "1.2.840.113549.1.5.3"
	oidSHA1TripleDES = "1.2.840.113549.1.12.1.3"
	oidSHA1RC2Of128  = "1.2.840.113549.1.12.1.5"
	oidSHA1RC2Of40   = "1.2.840.113549.1.12.1.6"
)

// encryptedKey reads an EncryptedPrivateKeyInfo of PKCS #8.
func encryptedKey(der []byte) lockedKey {
	return func(password string) (crypto.Signer, error) {
		var info struct {
			Algorithm  pkix.AlgorithmIdentifier
			Ciphertext []byte
		}
		if err := unmarshal(der, &info); err != nil {
			return nil, err
		}
		key, err := decrypt(info.Algorithm, info.Ciphertext, password, ErrKeyPassword)
		if err != nil {
			return nil, err
		}
		return parseKey(key)
	}
}

// decrypt undoes password-based encryption. It returns wrongPassword if the result is not DER.
func decrypt(algorithm pkix.AlgorithmIdentifier, ciphertext []byte, password string, wrongPassword error) ([]byte, error) {
	block, iv, err := cipherOf(algorithm, password)
	if err != nil {
		return nil, err
	}
	if len(iv) != block.BlockSize() || len(ciphertext) == 0 || len(ciphertext)%len(iv) != 0 {
		return nil, errDamaged
	}
	text := make([]byte, len(ciphertext))
	cipher.NewCBCDecrypter(block, iv).CryptBlocks(text, ciphertext)
	end := len(text) - int(text[len(text)-1])
	if end < 0 || !isDER(text[:end]) {
		return nil, wrongPassword
	}
	return text[:end], nil
}

func cipherOf(algorithm pkix.AlgorithmIdentifier, password string) (_ cipher.Block, iv []byte, _ error) {
	parameters := algorithm.Parameters.FullBytes
	switch algorithm.Algorithm.String() {
	case oidPBES2:
		return pbes2Cipher(parameters, password)
	case oidMD5DES:
		return pbes1Cipher(parameters, password)
	case oidSHA1TripleDES:
		return pkcs12Cipher(parameters, password, 24, des.NewTripleDESCipher)
	case oidSHA1RC2Of128:
		return pkcs12Cipher(parameters, password, 16, newRC2)
	case oidSHA1RC2Of40:
		return pkcs12Cipher(parameters, password, 5, newRC2)
	}
	return nil, nil, unsupported(algorithm)
}

func unsupported(algorithm pkix.AlgorithmIdentifier) error {
	return fmt.Errorf("it is protected by the algorithm %s, which Klamm lacks: write it again with the defaults of openssl or keytool", algorithm.Algorithm)
}

// digestOf knows each hash by its own identifier, and by that of its HMAC.
func digestOf(algorithm pkix.AlgorithmIdentifier) (func() hash.Hash, error) {
	switch algorithm.Algorithm.String() {
	case "", "1.3.14.3.2.26", "1.2.840.113549.2.7":
		return sha1.New, nil
	case "2.16.840.1.101.3.4.2.4", "1.2.840.113549.2.8":
		return sha256.New224, nil
	case "2.16.840.1.101.3.4.2.1", "1.2.840.113549.2.9":
		return sha256.New, nil
	case "2.16.840.1.101.3.4.2.2", "1.2.840.113549.2.10":
		return sha512.New384, nil
	case "2.16.840.1.101.3.4.2.3", "1.2.840.113549.2.11":
		return sha512.New, nil
	}
	return nil, unsupported(algorithm)
}

// pbes2 is the parameters of PBES2 and of PBMAC1, in RFC 8018.
type pbes2 struct{ Derivation, Scheme pkix.AlgorithmIdentifier }

// key derives size bytes, or as many as the parameters say if size is zero.
func (p pbes2) key(password string, size int) ([]byte, error) {
	if p.Derivation.Algorithm.String() != oidPBKDF2 {
		return nil, unsupported(p.Derivation)
	}
	var d struct {
		Salt       []byte
		Iterations int
		Size       int                      `asn1:"optional"`
		Digest     pkix.AlgorithmIdentifier `asn1:"optional"`
	}
	if unmarshal(p.Derivation.Parameters.FullBytes, &d) != nil || d.Iterations > maxIterations || d.Size > sha512.Size {
		return nil, errDamaged
	}
	digest, err := digestOf(d.Digest)
	if err != nil {
		return nil, err
	}
	return pbkdf2.Key(digest, password, d.Salt, d.Iterations, cmp.Or(size, d.Size))
}

func pbes2Cipher(parameters []byte, password string) (_ cipher.Block, iv []byte, _ error) {
	var p pbes2
	if err := unmarshal(parameters, &p); err != nil {
		return nil, nil, err
	}
	var size int
	newCipher := aes.NewCipher
	switch p.Scheme.Algorithm.String() {
	case "2.16.840.1.101.3.4.1.2":
		size = 16
	case "2.16.840.1.101.3.4.1.22":
		size = 24
	case "2.16.840.1.101.3.4.1.42":
		size = 32
	case "1.2.840.113549.3.7":
		newCipher, size = des.NewTripleDESCipher, 24
	default:
		return nil, nil, unsupported(p.Scheme)
	}
	key, err := p.key(password, size)
	if err != nil {
		return nil, nil, err
	}
	if p.Scheme.Parameters.Tag != asn1.TagOctetString {
		return nil, nil, errDamaged
	}
	block, err := newCipher(key)
	return block, p.Scheme.Parameters.Bytes, err
}

// pbes1Cipher is what `openssl pkcs8 -topk8` used before version 1.1.
func pbes1Cipher(parameters []byte, password string) (_ cipher.Block, iv []byte, _ error) {
	var s salted
	if unmarshal(parameters, &s) != nil || s.Iterations > maxIterations {
		return nil, nil, errDamaged
	}
	sum := md5.Sum(append([]byte(password), s.Salt...))
	for range s.Iterations - 1 {
		sum = md5.Sum(sum[:])
	}
	block, err := des.NewCipher(sum[:8])
	return block, sum[8:], err
}

func pkcs12Cipher(parameters []byte, password string, size int, newCipher func([]byte) (cipher.Block, error)) (_ cipher.Block, iv []byte, _ error) {
	var s salted
	if err := unmarshal(parameters, &s); err != nil {
		return nil, nil, err
	}
	key, err := s.derive(sha1.New, password, forKey, size)
	if err != nil {
		return nil, nil, err
	}
	iv, _ = s.derive(sha1.New, password, forIV, des.BlockSize)
	block, err := newCipher(key)
	return block, iv, err
}

type salted struct {
	Salt       []byte
	Iterations int
}

// What derived bytes are for.
const (
	forKey = iota + 1
	forIV
	forMAC
)

// derive is the key derivation of RFC 7292, appendix B.
func (s salted) derive(digest func() hash.Hash, password string, purpose byte, size int) ([]byte, error) {
	if s.Iterations < 1 || s.Iterations > maxIterations {
		return nil, errDamaged
	}
	h := digest()
	width := h.BlockSize()
	fill := func(b []byte) []byte { return bytes.Repeat(b, width)[:(len(b)+width-1)/width*width] }
	spelled, _ := binary.Append(nil, binary.BigEndian, utf16.Encode([]rune(password+"\x00")))
	input := slices.Concat(fill(s.Salt), fill(spelled))

	var derived []byte
	for len(derived) < size {
		sum := slices.Concat(fill([]byte{purpose}), input)
		for range s.Iterations {
			h.Reset()
			h.Write(sum)
			sum = h.Sum(sum[:0])
		}
		derived = append(derived, sum...)
		// Each block of the input, as one big number, grows by the sum and one.
		addend := fill(sum)
		for block := range slices.Chunk(input, width) {
			carry := 1
			for i := width - 1; i >= 0; i-- {
				carry += int(block[i]) + int(addend[i])
				block[i], carry = byte(carry), carry>>8
			}
		}
	}
	return derived[:size], nil
}
