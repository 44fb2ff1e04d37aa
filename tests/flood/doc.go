// Package flood checks that the real binary, with little memory and default settings, serves a client through floods.
package flood
