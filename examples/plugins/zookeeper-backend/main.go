// Command zookeeper-backend serves Klamm's ZooKeeper backend from a child process, to a broker that was built without it.
package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/coordination/child"
	"github.com/klamm/klamm/coordination/zookeeper"
)

func main() { child.Main(open) }

func open(_ context.Context, c child.Config) (coordination.Backend, error) {
	config := zookeeper.Config{Logger: c.Logger}
	var login zookeeper.Login
	for _, key := range slices.Sorted(maps.Keys(c.Settings)) {
		var err error
		switch value := c.Settings[key]; key {
		case "connect":
			config.Connect = value
		case "session.timeout.ms":
			config.SessionTimeout, err = millis(value)
		case "connection.timeout.ms":
			config.ConnectTimeout, err = millis(value)
		case "digest.username":
			login.User = value
		case "digest.password":
			login.Password = value
		case "set.acl":
			config.SetACL, err = strconv.ParseBool(value)
		default:
			err = errors.New("no such setting; there are connect, session.timeout.ms, connection.timeout.ms, digest.username, digest.password and set.acl")
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", key, err)
		}
	}
	switch {
	case config.Connect == "":
		return nil, errors.New("set connect to the ZooKeeper servers, as host:port,host:port/chroot")
	case (login.User == "") != (login.Password == ""):
		return nil, errors.New("set both digest.username and digest.password, or neither")
	case login.User != "":
		config.Digest = &login
	}
	return zookeeper.New(config)
}

func millis(text string) (time.Duration, error) {
	n, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return 0, fmt.Errorf("%q is no number of milliseconds", text)
	}
	return time.Duration(n) * time.Millisecond, nil
}
