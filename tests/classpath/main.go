// Classpath installs Kafka 4 if need be and prints its class path, for compiling Java programs against it.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/klamm/klamm/internal/realkafka"
)

func main() {
	kafka, err := realkafka.Install(context.Background(), realkafka.V4)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Println(kafka.ClassPath())
}
