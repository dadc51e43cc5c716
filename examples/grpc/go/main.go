// Publishes orders with retries that cannot duplicate, and then works through them in a group.
//
// Usage: ./generate.sh && go run . HOST:PORT[,HOST:PORT...] TOPIC
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/protobuf/proto"

	api "example.com/orders/gen/kafkalite_api/v1"
)

const orders = 3

// gRPC itself moves on to another broker and sends the request again. The token makes that safe.
const serviceConfig = `{"methodConfig": [{
	"name": [{"service": "kafkalite.api.v1.Records", "method": "Publish"}],
	"retryPolicy": {"maxAttempts": 5, "initialBackoff": "0.1s", "maxBackoff": "1s",
		"backoffMultiplier": 2, "retryableStatusCodes": ["UNAVAILABLE"]}
}]}`

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: orders HOST:PORT[,HOST:PORT...] TOPIC")
	}
	if err := run(os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func run(servers, topic string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	connection, err := connect(servers)
	if err != nil {
		return err
	}
	defer connection.Close()

	create := &api.CreateTopicRequest{Name: topic, Partitions: proto.Int32(1)}
	if _, err := api.NewTopicsClient(connection).CreateTopic(ctx, create); err != nil {
		return err
	}
	records := api.NewRecordsClient(connection)
	if err := publish(ctx, records, topic); err != nil {
		return err
	}
	return subscribe(ctx, records, topic)
}

func connect(servers string) (*grpc.ClientConn, error) {
	var state resolver.State
	for _, address := range strings.Split(servers, ",") {
		state.Addresses = append(state.Addresses, resolver.Address{Addr: address})
	}
	brokers := manual.NewBuilderWithScheme("brokers")
	brokers.InitialState(state)
	return grpc.NewClient("brokers:///kafkalite",
		grpc.WithResolvers(brokers),
		grpc.WithDefaultServiceConfig(serviceConfig),
		grpc.WithTransportCredentials(insecure.NewCredentials()))
}

func publish(ctx context.Context, records api.RecordsClient, topic string) error {
	created, err := records.CreateToken(ctx, &api.CreateTokenRequest{Topic: topic})
	if err != nil {
		return err
	}
	for sequence := uint64(1); sequence <= orders; sequence++ {
		record := &api.NewRecord{Key: fmt.Appendf(nil, "order-%d", sequence), Value: []byte("paid")}
		stored, err := records.Publish(ctx, &api.PublishRequest{
			Topic: topic, Records: []*api.NewRecord{record}, Token: created.Token, Sequence: sequence,
		})
		if err != nil {
			return err
		}
		fmt.Printf("published %s at %d\n", record.Key, stored.Offsets[0])
	}
	return nil
}

func subscribe(ctx context.Context, records api.RecordsClient, topic string) error {
	stream, err := records.Subscribe(ctx)
	if err != nil {
		return err
	}
	// When a Send fails, the next Recv says why.
	start := &api.Subscription{GroupId: topic + "-billing", Topics: []string{topic}, MaxUnacknowledged: 100}
	_ = stream.Send(&api.SubscribeRequest{Request: &api.SubscribeRequest_Start{Start: start}})
	for left := orders; ; {
		response, err := stream.Recv()
		if errors.Is(err, io.EOF) { // the acknowledgements are committed
			return nil
		} else if err != nil {
			return err
		}
		delivery := response.GetDelivery()
		if delivery == nil || left <= 0 {
			continue
		}
		ack := &api.Ack{Topic: delivery.Topic, Partition: delivery.Partition}
		for _, record := range delivery.Records {
			fmt.Printf("received %s %s\n", record.Key, record.Value)
			ack.Offsets = append(ack.Offsets, record.Offset)
		}
		_ = stream.Send(&api.SubscribeRequest{Request: &api.SubscribeRequest_Ack{Ack: ack}})
		if left -= len(ack.Offsets); left <= 0 {
			_ = stream.CloseSend()
		}
	}
}
