// Writes one record twice with kafka-go, to a topic that may not exist, and prints each outcome.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/segmentio/kafka-go"
)

func main() {
	writer := kafka.Writer{
		Addr:                   kafka.TCP(os.Args[1]),
		Topic:                  os.Args[2],
		AllowAutoTopicCreation: true,
		BatchTimeout:           time.Millisecond,
	}
	defer writer.Close()
	for range 2 {
		var refusal kafka.Error
		if err := writer.WriteMessages(context.Background(), kafka.Message{Value: []byte("paid")}); err == nil {
			fmt.Println("written")
		} else if errors.As(err, &refusal) {
			fmt.Println(refusal.Title())
		} else {
			fmt.Println(err)
		}
	}
}
