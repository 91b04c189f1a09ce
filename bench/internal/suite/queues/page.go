package queues

import (
	"fmt"
	"slices"

	"plait/bench/internal/report"
	"plait/bench/internal/system"
)

func (o Options) page(results []result) report.Page {
	table := report.Table{Header: []string{
		"Workers", "System", "Jobs/s", "Of the fastest peer that syncs", "Broker cores", "Broker CPU us a job", "Client cores", "Repeats",
	}}
	chart := report.Chart{Name: "rate", Title: "Acknowledged jobs a second", Logarithmic: true}
	for i, shape := range shapes {
		workers := fmt.Sprintf("%d, taking %d at a time", lanes*shape.WorkersPerLane, shape.Limit)
		var fastest float64
		for _, r := range results {
			if r.System != system.Plait && r.System != system.Kafka {
				fastest = max(fastest, r.Shapes[i].Rate)
			}
		}
		for _, r := range results {
			f := r.Shapes[i]
			table.Add(workers, r.label, report.Number(f.Rate), report.Share(f.Rate, fastest), report.Number(f.BrokerCores),
				report.Number(1e6*f.BrokerCores/f.Rate), report.Number(f.ClientCores), fmt.Sprint(f.Repeats))
			chart.Add(workers, r.label, f.Rate)
		}
	}
	notes := []string{
		"Kafka at its defaults syncs nothing. With `flush.messages=1` it also syncs its share state here. NATS has `sync_interval: always`. " +
			"RabbitMQ syncs by default, and does not confirm an acknowledgement, so its jobs count when that is sent.",
	}
	if !slices.ContainsFunc(results, func(r result) bool { return r.System == system.RabbitMQ }) {
		notes = append(notes, "RabbitMQ was not measured. It is among the usual systems where `micromamba` is installed.")
	}
	return report.Page{
		Title: "Work queues",
		Method: fmt.Sprintf("%d producers write jobs of %d bytes, %d at a time, to %d partitions, streams or quorum queues of three replicas. "+
			"They wait for each write, and pause while the workers are far behind. Workers acknowledge what they are given. "+
			"Acknowledged jobs are counted for %s, and every job that was written must then be acknowledged. CPU is summed over the three nodes.",
			lanes*producersPerLane, o.JobBytes, jobsAtOnce, lanes, o.Time),
		Notes:  notes,
		Tables: []report.Table{table},
		Charts: []report.Chart{chart},
		Data:   results,
	}
}
