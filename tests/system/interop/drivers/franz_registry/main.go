// Uses a schema registry through franz-go's client, and prints what it saw as JSON.
//
// Usage: franz_registry URL SUBJECT HEX, where HEX is an order that somebody else has framed.
package main

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"os"

	"github.com/hamba/avro/v2"
	"github.com/twmb/franz-go/pkg/sr"
)

const money = `{"type": "record", "name": "Money", "fields": [{"name": "cents", "type": "long"}]}`
const order = `{"type": "record", "name": "Order", "fields": [{"name": "total", "type": "Money"}]}`
const renamed = `{"type": "record", "name": "Sale", "fields": []}`

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	ctx, subject := context.Background(), os.Args[2]
	client := must(sr.NewClient(sr.URLs(os.Args[1])))
	var header sr.ConfluentHeader

	id, payload, err := header.DecodeID(must(hex.DecodeString(os.Args[3])))
	writer := avro.MustParse(must(client.SchemaByID(ctx, must(id, err))).Schema)
	var read map[string]any
	must(0, avro.Unmarshal(writer, payload, &read))

	part := must(client.CreateSchema(ctx, subject+"/money", sr.Schema{Schema: money}))
	references := []sr.SchemaReference{{Name: "Money", Subject: part.Subject, Version: part.Version}}
	whole := must(client.CreateSchema(ctx, subject, sr.Schema{Schema: order, References: references}))
	avro.MustParse(money)
	body := must(avro.Marshal(avro.MustParse(whole.Schema.Schema), map[string]any{"total": map[string]any{"cents": int64(950)}}))
	written := append(must(header.AppendEncode(nil, whole.ID, nil)), body...)

	verdict := must(client.CheckCompatibility(ctx, subject, -1, sr.Schema{Schema: renamed}))
	_, err = client.CreateSchema(ctx, subject, sr.Schema{Schema: renamed})
	var refusal *sr.ResponseError
	errors.As(err, &refusal)
	must(0, client.SetCompatibility(ctx, sr.SetCompatibility{Level: sr.CompatNone}, subject)[0].Err)

	must(0, json.NewEncoder(os.Stdout).Encode(map[string]any{
		"read":       read,
		"written":    []string{hex.EncodeToString(written)},
		"compatible": verdict.Is,
		"refusal":    refusal.StatusCode,
		"level":      client.Compatibility(ctx, subject)[0].Level,
	}))
}
