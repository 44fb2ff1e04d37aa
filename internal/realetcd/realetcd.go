// Package realetcd runs the etcd on PATH as child processes, on free loopback ports, for tests.
package realetcd

import (
	"context"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klamm/klamm/internal/process"
)

// A Cluster is the members. Each one's Addr is for clients.
type Cluster []*process.Server

// NewCluster prepares members in dir, with more flags for each. With --cert-file among those, clients must use TLS.
func NewCluster(dir string, size int, flags ...string) (Cluster, error) {
	program, err := exec.LookPath("etcd")
	if err != nil {
		return nil, fmt.Errorf("%w: apt-get install etcd-server, or brew install etcd", err)
	}
	scheme := "http://"
	if slices.ContainsFunc(flags, func(flag string) bool { return strings.HasPrefix(flag, "--cert-file") }) {
		scheme = "https://"
	}
	var cluster Cluster
	var peers []string
	for i := range size {
		client, err := process.FreeAddr()
		if err != nil {
			return nil, err
		}
		peer, err := process.FreeAddr()
		if err != nil {
			return nil, err
		}
		name := fmt.Sprint("etcd-", i)
		peers = append(peers, name+"=http://"+peer)
		cluster = append(cluster, &process.Server{
			Name: name, Addr: client, Dir: dir, LogFile: filepath.Join(dir, name+".log"), Probe: accepts,
			Command: append([]string{
				program, "--name=" + name, "--data-dir=" + filepath.Join(dir, name),
				"--listen-client-urls=" + scheme + client, "--advertise-client-urls=" + scheme + client,
				"--listen-peer-urls=http://" + peer, "--initial-advertise-peer-urls=http://" + peer,
			}, flags...),
		})
	}
	for _, member := range cluster {
		member.Command = append(member.Command, "--initial-cluster="+strings.Join(peers, ","))
	}
	return cluster, nil
}

// accepts is enough, since a client's first call waits for the election.
func accepts(ctx context.Context, addr string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return err
	}
	return conn.Close()
}

// Start starts every member.
func (c Cluster) Start(ctx context.Context) error {
	for _, member := range c {
		if err := member.Start(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Kill is kill -9 for every member.
func (c Cluster) Kill() {
	for _, member := range c {
		member.Kill()
	}
}

// Endpoints returns the members' addresses for clients.
func (c Cluster) Endpoints() (endpoints []string) {
	for _, member := range c {
		endpoints = append(endpoints, member.Addr)
	}
	return endpoints
}
