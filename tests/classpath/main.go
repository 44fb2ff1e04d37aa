// Classpath installs Kafka 4 and 3 if need be and prints their class path, for compiling Java programs against them.
// A class that both have is Kafka 4's.
package main

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/klamm/klamm/internal/realkafka"
)

func main() {
	var paths []string
	for _, version := range []realkafka.Version{realkafka.V4, realkafka.V3} {
		kafka, err := realkafka.Install(context.Background(), version)
		if err != nil {
			log.Fatal(err)
		}
		paths = append(paths, kafka.ClassPath())
	}
	fmt.Println(strings.Join(paths, ":"))
}
