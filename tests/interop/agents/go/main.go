// Command agent is the agent for franz-go and for sarama: agent LIBRARY BOOTSTRAP.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"time"
)

const (
	commitInterval    = 200 * time.Millisecond
	heartbeatInterval = 300 * time.Millisecond
	replicas          = 3
)

// library has a method for each command.
type library interface {
	produce(topic, codec string, keys []string) error
	// consume runs until ctx ends.
	consume(ctx context.Context, member, group, topic, strategy string) error
	createTopic(topic string, partitions int, setting, value string) error
	countPartitions(topic string) (int, error)
	addPartitions(topic string, total int) error
	getSetting(topic, setting string) (string, error)
	setSetting(topic, setting, value string) error
	deleteTopic(topic string) error
	listGroups() ([]string, error)
	describeGroup(group string) (state string, members int, err error)
	sumOffsets(group string) (int64, error)
	deleteGroup(group string) error
}

type agent struct {
	library
	leave map[string]func()
}

func main() {
	open := map[string]func([]string) (library, error){"franz-go": openFranz, "sarama": openSarama}
	opened, err := open[os.Args[1]](strings.Split(os.Args[2], ","))
	if err != nil {
		log.Fatal(err)
	}
	a := agent{opened, map[string]func(){}}
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		words := strings.Fields(input.Text())
		if answer, err := a.obey(words[0], words[1:]); err != nil {
			fmt.Println("failed", strconv.Quote(err.Error()))
		} else {
			fmt.Println("done", answer)
		}
	}
}

func (a agent) obey(command string, words []string) (any, error) {
	switch command {
	case "produce":
		keys := make([]string, number(words[3]))
		for i := range keys {
			keys[i] = strconv.Itoa(number(words[2]) + i)
		}
		return "", a.produce(words[0], words[1], keys)
	case "join":
		a.join(words[0], words[1], words[2], words[3])
		return "", nil
	case "leave":
		a.leave[words[0]]()
		return "", nil
	case "create-topic":
		return "", a.createTopic(words[0], number(words[1]), words[2], words[3])
	case "count-partitions":
		return a.countPartitions(words[0])
	case "add-partitions":
		return "", a.addPartitions(words[0], number(words[1]))
	case "get-setting":
		return a.getSetting(words[0], words[1])
	case "set-setting":
		return "", a.setSetting(words[0], words[1], words[2])
	case "delete-topic":
		return "", a.deleteTopic(words[0])
	case "list-groups":
		groups, err := a.listGroups()
		return strings.Join(groups, " "), err
	case "describe-group":
		state, members, err := a.describeGroup(words[0])
		return fmt.Sprintf("%s %d", strings.ToLower(state), members), err
	case "sum-offsets":
		return a.sumOffsets(words[0])
	case "delete-group":
		return "", a.deleteGroup(words[0])
	}
	return "", fmt.Errorf("there is no command %s", command)
}

func (a agent) join(member, group, topic, strategy string) {
	ctx, stop := context.WithCancel(context.Background())
	left := make(chan struct{})
	go func() {
		defer close(left)
		if err := a.consume(ctx, member, group, topic, strategy); err != nil {
			fmt.Println("error", member, err)
		}
	}()
	a.leave[member] = func() {
		stop()
		<-left
	}
}

func number(word string) int {
	parsed, err := strconv.Atoi(word)
	if err != nil {
		log.Fatal(err)
	}
	return parsed
}

func valueOf(key string) string { return strings.Repeat(key, 40) }

func sayRecord(member string, partition int32, offset int64, key, value, header []byte) {
	fmt.Printf("record %s %d %d %s %s %s\n", member, partition, offset, key, value, header)
}

func sayPartitions(change, member string, partitions []int32) {
	fmt.Println(change, member, strings.Trim(fmt.Sprint(partitions), "[]"))
}
