// A Go suite on a kafkalite cluster. With kafkalite on PATH: go test
package orders

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
)

var cluster struct {
	BootstrapServers string `json:"bootstrap_servers"`
	ControlURL       string `json:"control_url"`
	ControlToken     string `json:"control_token"`
}

func TestMain(m *testing.M) {
	up := exec.Command("kafkalite", "up", "--json", "--exit-with-stdin", "--kafka-port=0", "--grpc-port=0")
	up.Stderr = os.Stderr
	stdin, err := up.StdinPipe() // The cluster ends when this closes, so it does after a panic too.
	must(err)
	stdout, err := up.StdoutPipe()
	must(err)
	must(up.Start())
	must(json.NewDecoder(stdout).Decode(&cluster))
	m.Run()
	must(stdin.Close())
	must(up.Wait())
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

type args map[string]any

// control works one of the cluster's controls, and returns its result.
func control(t *testing.T, name string, arguments args) any {
	t.Helper()
	body, err := json.Marshal(arguments)
	must(err)
	request, err := http.NewRequest("POST", cluster.ControlURL+"/"+name, bytes.NewReader(body))
	must(err)
	request.Header.Set("Authorization", "Bearer "+cluster.ControlToken)
	response, err := http.DefaultClient.Do(request)
	must(err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		cause, _ := io.ReadAll(response.Body)
		t.Fatalf("%s: %s", name, cause)
	}
	var answer struct{ Result any }
	must(json.NewDecoder(response.Body).Decode(&answer))
	return answer.Result
}

func TestAnOrderOutlivesItsLeader(t *testing.T) {
	t.Cleanup(func() { control(t, "heal", nil); control(t, "empty", nil) })
	control(t, "create_topic", args{"name": "orders"})
	brokers := strings.Split(cluster.BootstrapServers, ",")
	writer := kafka.Writer{Addr: kafka.TCP(brokers...), Topic: "orders", RequiredAcks: kafka.RequireAll, BatchSize: 1}
	defer writer.Close()
	if err := writer.WriteMessages(context.Background(), kafka.Message{Value: []byte("paid")}); err != nil {
		t.Fatal(err)
	}

	partition := args{"topic": "orders", "partition": 0}
	old := control(t, "leader", partition)
	control(t, "kill", args{"process": old})
	if control(t, "leader", partition) == old {
		t.Fatal("the dead broker still leads")
	}

	reader := kafka.NewReader(kafka.ReaderConfig{Brokers: brokers, Topic: "orders", MaxWait: time.Second / 10})
	defer reader.Close()
	if order, err := reader.ReadMessage(context.Background()); err != nil || string(order.Value) != "paid" {
		t.Fatalf("read %q, with error %v", order.Value, err)
	}
}
