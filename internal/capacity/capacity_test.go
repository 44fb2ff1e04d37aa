package capacity

import (
	"math"
	"testing"
	"testing/fstest"
)

func TestMemoryIsTheLeastLimitThatApplies(t *testing.T) {
	const groups, top = "proc/self/cgroup", "sys/fs/cgroup/"
	for name, c := range map[string]struct {
		files map[string]string
		want  int64
	}{
		"not Linux":   {nil, math.MaxInt64},
		"no limit":    {map[string]string{groups: "0::/\n", top + "memory.max": "max\n", "proc/meminfo": "MemTotal:   2048 kB\nMemFree: 1 kB\n"}, 2 << 20},
		"a container": {map[string]string{groups: "0::/\n", top + "memory.max": "536870912\n", "proc/meminfo": "MemTotal: 9999999 kB\n"}, 512 << 20},
		"a slice above a service": {map[string]string{
			groups: "0::/a.slice/k.service\n", top + "a.slice/k.service/memory.max": "900\n", top + "a.slice/memory.high": "700\n",
		}, 700},
		"version 1, with its own group at the top": {map[string]string{
			groups: "5:cpu,cpuacct:/docker/f00\n4:memory:/docker/f00\n0::/\n", top + "memory/memory.limit_in_bytes": "800\n",
		}, 800},
		"a group outside the namespace": {map[string]string{groups: "0::/../../x\nnonsense\n", top + "memory.max": "600"}, 600},
	} {
		root := fstest.MapFS{}
		for path, text := range c.files {
			root[path] = &fstest.MapFile{Data: []byte(text)}
		}
		if got := Memory(root); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
