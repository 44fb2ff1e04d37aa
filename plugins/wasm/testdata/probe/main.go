// Command probe is a produce check that does what its topic's name says, and tells of it in a rejection.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/sdk/serve"
)

func main() {
	serve.Main(sdk.Plugin{Name: "probe", Produce: &sdk.ProduceCheck{Needs: sdk.NeedValue, Check: check}})
}

var (
	calls int
	hoard [][]byte
)

func check(ctx context.Context, w sdk.Write) (*sdk.Rejection, error) {
	calls++
	var found any
	switch w.Topic.Name {
	case "calls":
		found = calls
	case "size":
		found = len(w.Records[0].Value)
	case "file":
		_, found = os.ReadFile(string(w.Records[0].Value))
	case "socket":
		_, _, found = syscall.Accept(3)
	case "environment":
		found = os.Environ()
	case "clock":
		time.Sleep(time.Minute)
		found = time.Now().Year()
	case "random":
		found = rand.Text()
	case "garbage":
		hoard = [][]byte{make([]byte, 18<<20)}
		for range 200 {
			hoard = append(hoard[:1], make([]byte, 1<<20))
		}
		found = "collected"
	case "talk":
		sdk.Logger(ctx).InfoContext(ctx, "by the logger")
		fmt.Println("by stdout")
		fmt.Fprint(os.Stderr, "by stderr")
	case "flood":
		fmt.Print(strings.Repeat(strings.Repeat("x", 5000)+"\n", 300))
	case "error":
		return nil, errors.New("no such luck")
	case "loop":
		for {
		}
	case "tree":
		found = fibonacci(90)
	case "recursion":
		found = descend(0)
	case "hog":
		for {
			hoard = append(hoard, make([]byte, 1<<20))
		}
	case "panic":
		panic("out of cheese")
	case "goroutine":
		go panic("out of cheese")
		select {}
	case "deadlock":
		select {}
	case "exit":
		fmt.Fprintln(os.Stderr, "goodbye")
		os.Exit(0)
	}
	return &sdk.Rejection{Message: fmt.Sprint(found)}, nil
}

func fibonacci(n int) int {
	if n < 2 {
		return n
	}
	return fibonacci(n-1) + fibonacci(n-2)
}

func descend(n int) int { return descend(n+1) + 1 }
