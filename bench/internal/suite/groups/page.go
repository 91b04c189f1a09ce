package groups

import (
	"fmt"

	"plait/bench/internal/report"
	"plait/bench/internal/stats"
	"plait/bench/internal/system"
)

func (o Options) page(results []result) report.Page {
	table := report.Table{Header: []string{
		"System", "Commits/s", "Broker cores", "Broker CPU us a commit", "Of Kafka's", "Client cores",
		"Commit p50 ms", "p99 ms", "p99.9 ms", "First record ms",
	}}
	cpu := report.Chart{Name: "cpu", Title: "Broker CPU, microseconds a commit"}
	first := report.Chart{Name: "first-record", Title: "Time to a new consumer's first record, ms", Logarithmic: true}
	var kafka float64
	for _, r := range results {
		if r.System == system.Kafka {
			kafka = r.microsPerCommit()
		}
	}
	for _, r := range results {
		table.Add(r.label, report.Number(r.Rate), report.Number(r.BrokerCores), report.Number(r.microsPerCommit()),
			report.Share(r.microsPerCommit(), kafka), report.Number(r.ClientCores),
			report.Number(r.Latency.P50), report.Number(r.Latency.P99), report.Number(r.Latency.P999), report.Spread(r.FirstRecord))
		cpu.Add("", r.label, r.microsPerCommit())
		first.Add("", r.label, stats.Median(r.FirstRecord))
	}
	return report.Page{
		Title: "Consumer groups",
		Method: fmt.Sprintf("%d groups, each of one member with its own connection, commit one offset every %s: %.0f commits a second. "+
			"They are measured for %s, and the offsets are then read back. A member waits for each reply, and skips the turns that it misses. "+
			"CPU is summed over the three nodes. Afterwards %d franz-go consumers, one at a time and each in a new group, "+
			"are timed to their first record.",
			o.Groups, o.Interval, float64(o.Groups)/o.Interval.Seconds(), o.Time, o.Newcomers),
		Notes:  []string{"Kafka does not sync commits. Its default `group.initial.rebalance.delay.ms` holds a new classic group for 3 s."},
		Tables: []report.Table{table},
		Charts: []report.Chart{cpu, first},
		Data:   results,
	}
}
