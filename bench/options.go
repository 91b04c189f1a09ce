package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"plait/bench/internal/load"
	"plait/bench/internal/suite/backlog"
	"plait/bench/internal/suite/clients"
	"plait/bench/internal/suite/failover"
	"plait/bench/internal/suite/groups"
	"plait/bench/internal/suite/growth"
	"plait/bench/internal/suite/httpapi"
	"plait/bench/internal/suite/idle"
	"plait/bench/internal/suite/overload"
	"plait/bench/internal/suite/plateau"
	"plait/bench/internal/suite/queues"
	"plait/bench/internal/suite/steady"
	"plait/bench/internal/suite/table"
	"plait/bench/internal/suite/transactions"
	"plait/bench/internal/system"
)

// The sizes that the checker can tell apart, and that fit in a batch at Kafka's defaults.
const minRecordBytes, maxRecordBytes = 8, 900 << 10

type options struct {
	suites, systems []string
	plaitBinary     string
	dataDir         string
	resultsDir      string
	cacheDir        string
	printClassPath  bool
	patience        time.Duration

	table    table.Options
	failover failover.Options
	clients  clients.Options
	idle     idle.Options
	steady   steady.Options
	groups   groups.Options
	queues   queues.Options
	backlog  backlog.Options
	plateau  plateau.Options
	http     httpapi.Options
	overload overload.Options
	growth   growth.Options

	transactions transactions.Options
}

// flagSet adds the kinds of flag that the standard one lacks, and the checks that go with them.
type flagSet struct {
	*flag.FlagSet
	checks []func() error
}

func (f *flagSet) choice(target *[]string, name string, known, usual []string, usage string) {
	*target = usual
	f.Var(choice{target, known}, name, fmt.Sprintf("%s: a `list` from %s, or all", usage, strings.Join(known, ", ")))
}

func (f *flagSet) size(target *int64, name string, usual int64, usage string) {
	*target = usual
	f.Var((*size)(target), name, usage)
}

func (f *flagSet) count(target *int, name string, usual int, usage string) {
	f.IntVar(target, name, usual, usage)
	f.require(func() bool { return *target > 0 }, "-"+name+" must be at least 1")
}

func (f *flagSet) span(target *time.Duration, name string, usual time.Duration, usage string) {
	f.DurationVar(target, name, usual, usage)
	f.require(func() bool { return *target >= time.Millisecond }, "-"+name+" must be at least 1ms")
}

func (f *flagSet) require(holds func() bool, complaint string) {
	f.checks = append(f.checks, func() error {
		if !holds() {
			return errors.New(complaint)
		}
		return nil
	})
}

func parseOptions(args []string) (options, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return options{}, err
	}
	o := options{cacheDir: filepath.Join(cache, "plait")}
	f := &flagSet{FlagSet: flag.NewFlagSet("bench/run", flag.ContinueOnError)}
	f.SetOutput(io.Discard)
	o.defineGeneral(f)
	finishLoad := o.defineLoad(f)
	o.defineTable(f)
	finishFaults := o.defineFaults(f)
	o.defineApplications(f)
	o.defineStrain(f)

	if err := f.Parse(args); err != nil {
		if errors.Is(err, flag.ErrHelp) {
			f.SetOutput(os.Stdout)
			f.PrintDefaults()
		}
		return o, err
	}
	if f.NArg() > 0 {
		return o, fmt.Errorf("%q is not a flag", f.Arg(0))
	}
	for _, check := range f.checks {
		err = errors.Join(err, check())
	}
	finishLoad()
	finishFaults()
	// Nodes run in their own folders.
	for _, path := range []*string{&o.plaitBinary, &o.dataDir, &o.resultsDir} {
		absolute, pathErr := filepath.Abs(*path)
		*path, err = absolute, errors.Join(err, pathErr)
	}
	return o, err
}

func (o *options) defineGeneral(f *flagSet) {
	var names []string
	for _, s := range suites {
		names = append(names, s.name)
	}
	// The script names the checkout, so that paths in flags stay relative to the caller's folder.
	checkout := os.Getenv("BENCH_CHECKOUT")
	f.choice(&o.suites, "suites", names, []string{"table", "failover", "clients", "groups", "transactions", "queues", "backlog", "plateau", "http", "overload", "growth"}, "what to measure")
	f.choice(&o.systems, "systems", slices.Concat([]string{system.PlaitTLS}, everyLog, []string{system.RabbitMQ}), nil, "whom to measure, in place of each suite's usual systems")
	f.StringVar(&o.plaitBinary, "plait", filepath.Join(checkout, "target/release/plait"), "the `path` of Plait's binary")
	f.StringVar(&o.dataDir, "dir", o.cacheDir, "a `folder` on the disk to measure")
	f.StringVar(&o.resultsDir, "out", filepath.Join(checkout, "bench/results"), "the `folder` for results")
	f.BoolVar(&o.printClassPath, "kafka-classpath", false, "print the class path of Kafka and its tools, and exit")
	f.span(&o.patience, "patience", 20*time.Second, "how long a cluster may take to become healthy")
	f.require(func() bool { return len(o.chosenSuites()) > 0 }, "none of those suites can run those systems")

	f.count(&o.idle.Partitions, "idle-partitions", 30_000, "idle: how many partitions")
	f.span(&o.idle.Time, "idle-time", 10*time.Second, "idle: how long CPU is watched")
}

func (o *options) defineLoad(f *flagSet) (finish func()) {
	var shape load.Shape
	var recordBytes int64
	t := &o.table
	f.count(&shape.Partitions, "partitions", 16, "how many partitions the load is spread over")
	f.size(&recordBytes, "record", 1<<10, "the `size` of a record")
	f.require(func() bool { return recordBytes >= minRecordBytes && recordBytes <= maxRecordBytes },
		fmt.Sprintf("-record must be from %dB to %dKiB", minRecordBytes, maxRecordBytes>>10))
	f.size(&shape.InFlightBytes, "in-flight", 32<<20, "the `size` of all of franz-go's unacknowledged records")
	f.size(&t.MaxBytes, "bytes", 2<<30, "table, throughput: the `size` at which a run stops; steady: at which it changes topic")
	f.span(&t.MaxTime, "time", 3*time.Second, "table, throughput: when a run at full speed stops")
	t.Rates = []int64{10_000}
	f.Var((*rates)(&t.Rates), "rates", "throughput: a `list` of records a second at which to measure latency, or none")
	f.span(&t.LatencyTime, "latency-time", 3*time.Second, "table, throughput: how long each fixed rate runs")
	f.DurationVar(&t.Warm, "warm", time.Second, "table, throughput: how long Plait and NATS are warmed up")
	f.DurationVar(&t.WarmJVM, "warm-jvm", 20*time.Second, "table, throughput: how long Kafka is warmed up")
	f.DurationVar(&t.DiskTime, "disk-time", time.Second, "table, throughput: how long the disk's limit is measured; 0 skips it")
	f.count(&t.Rounds, "rounds", 3, "table, throughput, overload: how many times each system is measured, in turn")
	f.span(&o.steady.Time, "steady-time", 10*time.Minute, "steady: how long the load lasts")
	return func() {
		shape.RecordBytes = int(recordBytes)
		t.Shape, o.steady.Shape, o.steady.TopicBytes = shape, shape, t.MaxBytes
		o.backlog.Shape, o.plateau.Shape, o.http.Shape = shape, shape, shape
		t.FillerBytes, o.overload.Rounds = o.backlog.FillerBytes, t.Rounds
	}
}

func (o *options) defineTable(f *flagSet) {
	t := &o.table
	f.choice(&t.Rows, "rows", table.RowNames(), table.RowNames(), "table: which loads to run")
	f.IntVar(&t.SlowRounds, "slow-rounds", 1, "table: how many of the rounds have catch-up and most; 0 skips them")
	f.require(func() bool { return t.SlowRounds >= 0 }, "-slow-rounds must not be negative")
	f.DurationVar(&t.ClientTime, "client-time", time.Second, "table: how long the client's limit is measured in each row; 0 skips it")
	f.size(&t.PeerMaxBytes, "peer-max", 200<<20, "table: the `size` a second that stands in for the best peer's maximum, in a run that does not measure it")
	f.count(&t.ManyPartitions, "wide-partitions", system.TopicPartitions, "table: partitions in many, cold-one and cold-all")
	f.require(func() bool { return t.ManyPartitions <= system.TopicPartitions },
		fmt.Sprintf("-wide-partitions must be at most %d: use -most-partitions for more", system.TopicPartitions))
	f.count(&t.MostPartitions, "most-partitions", 10_000, "table: partitions in most")
	f.span(&t.StartLimit, "start-limit", 75*time.Second, "table: how long those partitions may take to be made, and to take a record each")
	f.DurationVar(&t.ColdRest, "cold-rest", 7*time.Second, "table: how long the cluster is left idle before the cold backlog is read")
	f.size(&t.ColdBytes, "cold", 512<<20, "table: the `size` of the cold backlog")
	f.size(&t.CatchUpBytes, "catch-up", 5<<30, "table: the `size` that a returning node has missed")
}

func (o *options) defineFaults(f *flagSet) (finish func()) {
	var names []string
	for _, fault := range failover.Faults {
		names = append(names, fault.Name)
	}
	v, c := &o.failover, &o.clients
	f.choice(&c.Faults, "faults", names, names, "failover, clients: what to do to the leader")
	f.count(&v.Trials, "trials", 30, "failover: trials of each fault on Plait")
	f.count(&v.PeerTrials, "peer-trials", 2, "failover, clients: trials of each fault on the other systems")
	f.count(&v.Clusters, "clusters", 4, "failover: how many Plait clusters take turns")
	f.count(&v.ManyPartitions, "many-partitions", 10_000, "failover: partitions in kill-many")
	f.size(&v.LoadBytes, "load", 10<<20, "failover: the `size` offered each second in a trial under load")
	f.span(&v.DrillTime, "drill-time", 3*time.Second, "failover: how long a hung disk or a stuck arbiter lasts")
	f.span(&v.GiveUp, "give-up", 45*time.Second, "failover, clients: how long to wait for writes to resume")
	f.choice(&c.Clients, "clients", clients.Names, clients.Names, "clients: which to run")
	f.count(&c.Trials, "client-trials", 5, "clients: trials of each fault on Plait")
	return func() {
		c.PeerTrials, c.GiveUp = v.PeerTrials, v.GiveUp
		v.Faults = slices.DeleteFunc(slices.Clone(failover.Faults), func(fault failover.Fault) bool {
			return !slices.Contains(c.Faults, fault.Name)
		})
	}
}

func (o *options) defineApplications(f *flagSet) {
	g, b, p, h := &o.groups, &o.backlog, &o.plateau, &o.http
	f.count(&g.Groups, "groups", 1000, "groups: how many groups commit")
	f.span(&g.Interval, "commit-interval", 100*time.Millisecond, "groups: how often each commits")
	f.span(&g.Time, "groups-time", 10*time.Second, "groups: how long the commits are measured")
	f.DurationVar(&g.WarmJVM, "groups-warm", 20*time.Second, "groups: how long Kafka is warmed up; Plait gets a tenth")
	f.count(&g.Newcomers, "newcomers", 3, "groups: how many lone consumers are timed")

	t := &o.transactions
	f.count(&t.Producers, "transactors", 32, "transactions: how many producers commit at once")
	f.span(&t.Time, "transactions-time", 10*time.Second, "transactions: how long they, and then one alone, are measured")
	f.DurationVar(&t.WarmJVM, "transactions-warm", 40*time.Second, "transactions: how long Kafka is warmed up; Plait gets a tenth")

	f.count(&o.queues.JobBytes, "job", 256, "queues: the bytes in a job")
	f.span(&o.queues.Time, "queues-time", 10*time.Second, "queues: how long each shape of workers is measured")
	f.DurationVar(&o.queues.WarmJVM, "queues-warm", 20*time.Second, "queues: how long Kafka is warmed up for each; the others get a tenth")

	f.size(&b.Bytes, "backlog", 1<<30, "backlog: its `size`")
	f.size(&b.FillerBytes, "filler", 384<<20, "table, backlog: the `size` written after a backlog, to push it out of Plait's cache")
	f.count(&b.Rate, "backlog-rate", 10_000, "backlog: the producer's records a second")
	f.count(&b.Reads, "backlog-reads", 8, "backlog: how many times it is read")
	f.span(&b.QuietTime, "quiet-time", 2*time.Second, "backlog: how long the producer is timed before each read")
	f.DurationVar(&b.WarmJVM, "backlog-warm", 10*time.Second, "backlog: how long Kafka is warmed up; Plait gets a tenth")

	f.choice(&p.Workloads, "workloads", plateau.Workloads, plateau.Workloads, "plateau: which to run")
	f.IntVar(&p.Steps, "steps", 180, "plateau: how many steps a workload is cut into, each ending in a restart")
	f.require(func() bool { return p.Steps >= 6 && p.Steps%3 == 0 }, "-steps must be a multiple of 3, and at least 6")
	f.size(&p.WrittenBytes, "written", 12<<30, "plateau: the `size` written under retention")
	f.size(&p.RetainedBytes, "retained", 256<<20, "plateau: the `size` that retention keeps")
	f.count(&p.Commits, "commits", 60_000_000, "plateau: how many offsets are committed")
	f.count(&p.Producers, "producers", 3_000_000, "plateau: how many producers come and go")

	f.size(&h.Bytes, "http-bytes", 1<<30, "http: the `size` that each way in writes and reads")
	f.BoolVar(&h.ToLeaders, "to-leaders", false, "http: send each batch and read to its partition's leader, where a third go otherwise")
	f.count(&h.Connections, "connections", 256, "http: how many connections send single records")
	f.span(&h.SinglesTime, "singles-time", 5*time.Second, "http: how long single records are measured")
}

func (o *options) defineStrain(f *flagSet) {
	v := &o.overload
	f.choice(&v.Loads, "overloads", overload.Loads(), overload.Loads(), "overload: which requests to send")
	f.span(&v.Time, "overload-time", time.Second, "overload: how long twice the load is timed")
	f.count(&v.Connections, "overload-connections", 768, "overload: how many connections offer it")
	f.IntVar(&v.Consumers, "overload-consumers", 96, "overload: how many consumers never read")
	f.size(&v.BudgetBytes, "memory-budget", 384<<20, "overload: the `size` of the nodes' memory_budget, if PLAIT_MEMORY_BUDGET changes it")
	f.choice(&o.growth.Dimensions, "dimensions", growth.Dimensions(), growth.Dimensions(), "growth: what grows")
}
