package transactions

import (
	"fmt"
	"slices"

	"plait/bench/internal/report"
	"plait/bench/internal/system"
)

func (o Options) page(results []result) report.Page {
	table := report.Table{Header: []string{
		"System", "Producers", "Transactions/s", "Of Kafka's", "p50 ms", "p99 ms", "Broker CPU us a transaction",
	}}
	rates := report.Chart{Name: "rate", Title: "Committed transactions a second"}
	kafka := slices.IndexFunc(results, func(r result) bool { return r.System == system.Kafka })
	for _, r := range results {
		for i, run := range r.Runs {
			var kafkas float64
			if kafka >= 0 {
				kafkas = results[kafka].Runs[i].Rate
			}
			table.Add(r.label, fmt.Sprint(run.Producers), report.Number(run.Rate), report.Share(run.Rate, kafkas),
				report.Number(run.Latency.P50), report.Number(run.Latency.P99), report.Number(run.BrokerCPU))
			rates.Add(fmt.Sprintf("%d at once", run.Producers), r.label, run.Rate)
		}
	}
	return report.Page{
		Title: "Transactions",
		Method: fmt.Sprintf("Each franz-go producer commits one transaction after another for %s. A transaction writes a record of "+
			"%d bytes to each of %d of a topic's %d partitions, and is timed from its beginning to the reply to its commit. "+
			"A reader of committed records must then find every transaction whole. CPU is summed over the three nodes.",
			o.Time, recordBytes, legs, partitions),
		Notes:  []string{"Kafka does not sync its transaction log, even where `flush.messages=1` has it sync the records."},
		Tables: []report.Table{table},
		Charts: []report.Chart{rates},
		Data:   results,
	}
}
